"""Words what slows the loader, what would cure it, and the most that a cure could gain."""

from suite.report.figures import Figures
from suite.report.prose import STAGES
from suite.values import stats, units
from suite.values.result import Row, StudyResult
from suite.values.stages import Cause, HotFunction, Stages, slowest_loading_stage

_NEXT = {
    "sampler": "A cheaper sampler would help next.",
    "read": "Faster storage or a local copy would help next.",
    "decode": "More cores, smaller source images or storage=decoded would help next.",
    "transform": "More cores, or moving the transform to the GPU, would help next.",
    "getitem": "More cores, or a cheaper way to make a sample, would help next.",
    "collate": "A cheaper collate function would help next.",
    "wrapper": "Moving its work into the workers would help next.",
    "transfer": "More cores, or a GPU to normalise on, would help next.",
    "restart": "Workers that persist, or longer epochs, would help next.",
    "step": "Only a faster step would help much.",
}
_REMEDIES = {
    "sampler": "Workers cannot share that work. Draw a whole epoch's indices in one vectorised call, "
    "or move the work into the Dataset.",
    "wrapper": "Workers cannot share that work. Move it into the Dataset or the collate function, or onto the GPU.",
    "collate": "Fill one preallocated tensor for the whole batch, with no Python loop over elements.",
    "read": "Copy the data to a local disk, or pack small files into larger ones.",
    "pandas": "Take the columns out as NumPy arrays once, in __init__, and index those.",
    "excess_reading": "Store smaller files, such as images at the size that is trained on, or read only the part that "
    "is used, as np.load(..., mmap_mode='r') does.",
    "threads": "Limit them with worker_threads=1, or with OMP_NUM_THREADS=1 and cv2.setNumThreads(0).",
    "affinity": "Look for what sets it, such as OMP_PROC_BIND, KMP_AFFINITY or a call of os.sched_setaffinity, "
    "or widen it again in a worker_init_fn.",
}
_SMALLER_CHUNKS = "Store the array in chunks of about a sample's shape, and index it without reading it whole."
_SMALLER_IMAGES = "Store the images at about the size that is trained on, or in tiles."
_READING_REMEDIES = {
    **dict.fromkeys(["h5py", "zarr", "netCDF4", "tables"], _SMALLER_CHUNKS),
    **dict.fromkeys(["PIL", "cv2", "torchvision", "imageio", "skimage", "tifffile"], _SMALLER_IMAGES),
}
_WORTH_NAMING, _LEAST_STEP = 0.25, 0.01  # of the loading time
_ABOVE_THE_CEILING = 1.05  # it is measured once, so noise can take the winner this far past it


def lines(result: StudyResult, best: Row, known: Figures) -> list[str]:
    found, stage = result.diagnosis, result.diagnosis.bottleneck
    if stage == "step" and not known.step_dominates_before:  # the script itself waits more than its trials did
        stage = slowest_loading_stage(found.stages)
    said = [f"The baseline's bottleneck is {_stage_text(found.stages, stage)}."]
    if stage not in ("step", "restart"):
        said = with_costliest_lines(said[0], result)
    for cause in found.causes:
        is_cured = cause.kind == "line" and best.settings.get("cache")  # the cache's own sentence names what remains
        if not is_cured:
            said.append(f"{_finding(cause, result)} {_prospect(cause, result, best)}")
    return [*said, _about_the_winner(result, best, known)]


def with_costliest_lines(sentence: str, result: StudyResult) -> list[str]:
    said = []
    for hot in result.diagnosis.hottest:
        said += [_line_text(hot), *([_steps_text(hot.steps)] if hot.steps else [])]
    return [f"{sentence} The costliest lines of loading:", *said] if said else [sentence]


def findings(result: StudyResult) -> list[str]:
    """Names the causes that a profile alone has shown, each with its remedy."""
    loading = sum(cost.wall for name, cost in result.diagnosis.stages.items() if name != "step")
    known = [cause for cause in result.diagnosis.causes if not 0 < cause.seconds < _WORTH_NAMING * loading]
    return [f"{_finding(cause, result)} {_REMEDIES[cause.kind]}" for cause in known]


def _stage_text(stages: Stages, name: str) -> str:
    if name not in stages:
        return STAGES[name]
    total = sum(cost.wall for cost in stages.values())
    return f"{STAGES[name]}: {_milliseconds(stages[name].wall)} of the {_milliseconds(total)} ms that a sample takes"


def _milliseconds(seconds: float) -> str:
    return units.two_digits(1e3 * seconds)


def _line_text(hot: HotFunction) -> str:
    calls = f"  [calls {' and '.join(hot.libraries)}]" if hot.libraries else ""
    return f"{hot.share:6.0%}  {hot.function}{calls}"


def remaining_text(hot: HotFunction) -> str:
    step = f", above all its step {max(hot.steps, key=hot.steps.__getitem__)}" if hot.steps else ""
    return f"{hot.place}, with {hot.share:.0%} of the loading time{step}"


def _steps_text(shares: dict[str, float]) -> str:
    costly = [f"{name} {share:.0%}" for name, share in shares.items() if share >= _LEAST_STEP]
    cheap = len(shares) - len(costly)
    rest = [f"{units.counted(cheap, 'step')} under {_LEAST_STEP:.0%}"] if cheap else []
    return f"{'':8}Its Compose: {', '.join(costly + rest)}"


def _finding(cause: Cause, result: StudyResult) -> str:
    loading = sum(cost.wall for name, cost in result.diagnosis.stages.items() if name != "step")
    share = f"{cause.seconds / loading:.0%} of the loading time"
    match cause.kind:
        case "sampler" | "wrapper":
            return f"Your {cause.kind} takes {share}, in the training process."
        case "collate":
            return f"The collate function takes {share}."
        case "read":
            return f"Your Dataset waits, as for storage or a network, for {share}."
        case "pandas":
            return f"pandas is called row by row, at {cause.place}, for {share}."
        case "excess_reading":
            return (
                f"{cause.place} reads a whole file or chunk, {units.size(cause.read_bytes)}, "
                f"for a sample of {units.size(cause.sample_bytes)}. That takes {share}."
            )
        case "threads":
            return f"{' and '.join(cause.libraries)} runs several threads in each worker, which compete for the cores."
        case "affinity":
            cores = "one core" if cause.cores == 1 else f"the same {cause.cores} cores"
            return f"All workers are held to {cores} of the {result.machine.cpus} by their CPU affinity."
    return f"{cause.place} takes {share}."


def _prospect(cause: Cause, result: StudyResult, best: Row) -> str:
    """Give the remedy and its greatest gain or, where the study has tried that remedy, what it measured."""
    if cause.kind == "threads" and (measured := _limit_on_threads(result, best)):
        return measured
    if cause.most_gain < 1 + stats.NEGLIGIBLE:
        return f"With the {cause.gain_over}'s settings, a cure would gain next to nothing."
    gain = f"{cause.most_gain:.1f}×" if cause.most_gain < 10 else f"{cause.most_gain:,.0f}×"
    if cause.gain_over == "winner":
        whose = "baseline" if best.is_baseline else "winner"
        return f"{_remedy(cause, result, best)} That could make the {whose} at most {gain} as fast."
    if result.baseline and best.rate >= cause.most_gain * result.baseline.rate:
        return f"Curing only that could make the baseline at most {gain} as fast, which the winner already is."
    return f"{_remedy(cause, result, best)} On its own, that could make the baseline at most {gain} as fast."


def _remedy(cause: Cause, result: StudyResult, best: Row) -> str:
    if cause.kind == "excess_reading":
        for library in cause.libraries:
            if library in _READING_REMEDIES:
                return _READING_REMEDIES[library]
    if cause.kind == "line":
        steps = next((hot.steps for hot in result.diagnosis.hottest if hot.place == cause.place), {})
        work = f"its costliest step, {max(steps, key=steps.__getitem__)}," if steps else "that line"
        if any(row.settings.get("cache") for row in result.leaderboard):
            return f"The study has tried cache=true, so what is left is to make {work} cheaper, or to add cores."
        return f"Make {work} cheaper, or move what it repeats for each epoch into a step that prepares the data."
    if cause.kind == "read" and _may_gain_by_workers(result, best):
        return "Use more workers, copy the data to a local disk, or pack small files into larger ones."
    if cause.kind in ("sampler", "wrapper") and _workers_are_unsafe(result, best):
        return f"Make the {cause.kind} itself cheaper."
    return _REMEDIES[cause.kind]


def _workers_are_unsafe(result: StudyResult, best: Row) -> bool:
    with_more = [trial for trial in result.trials if trial.candidate.workers > best.candidate.workers]
    return bool(result.worker_hazards) or any(trial.status != "ok" for trial in with_more)


def _may_gain_by_workers(result: StudyResult, best: Row) -> bool:
    """Tell whether more workers might help: the study tried no more than the winner's, and those are few."""
    most = max(trial.candidate.workers for trial in [best, *result.trials])
    return most == best.candidate.workers <= result.machine.cpus and not _workers_are_unsafe(result, best)


def _next(stage: str, result: StudyResult, best: Row) -> str:
    if stage == "read" and _may_gain_by_workers(result, best):
        return "Faster storage, a local copy or more workers would help next."
    if stage == "restart" and best.settings.get("persistent_workers"):
        return "Longer epochs would help next."
    if stage == "wrapper" and _workers_are_unsafe(result, best):
        return "A cheaper wrapper would help next."
    return _NEXT[stage]


def _limit_on_threads(result: StudyResult, best: Row) -> str:
    if best.settings.get("worker_threads"):
        return f"The winner limits them, with worker_threads={best.settings['worker_threads']}."
    limited = [row.rate for row in result.leaderboard if row.settings.get("worker_threads")]
    if not limited:
        return ""
    return f"With worker_threads=1 to limit them, the best trial made {units.rate(max(limited))} samples/s."


def _about_the_winner(result: StudyResult, best: Row, known: Figures) -> str:
    found, remaining = result.diagnosis, result.diagnosis.winner_bottleneck
    if remaining == "step" and known.most_gain:
        busy = f"With the winner the step is busy {known.busy_after:.0%} of the time"
        return f"{busy}, so no loader could gain more than {known.most_gain - 1:.0%}. {_NEXT[remaining]}"
    if remaining == "step":  # the figures do not bear out that little is left to gain
        return f"With the winner the step is busy {known.busy_after:.0%} of the time."
    if found.ceiling and found.share_of_ceiling and found.share_of_ceiling < _ABOVE_THE_CEILING:
        share = f"{found.share_of_ceiling:.0%} of" if found.share_of_ceiling < 1 else "about"
        line = f"The winner runs at {share} its ceiling, {units.rate(found.ceiling)} samples/s"
    else:
        line = (
            f"The winner keeps {min(found.cores_used or 0, result.machine.cpus):.1f} of {result.machine.cpus} CPUs busy"
        )
    if remaining == "restart":
        share = f"which takes {found.restart_share:.0%} of an epoch"
        return f"{line}; its bottleneck is {STAGES[remaining]}, {share}. {_next(remaining, result, best)}"
    if remaining is None or found.causes:  # each cause has come with its remedy
        line += "."
    else:
        line += f"; its bottleneck is {STAGES[remaining]}. {_next(remaining, result, best)}"
    if known.busy_after and found.cores_to_feed_step:
        cores = f"feeding it takes the CPU time of about {found.cores_to_feed_step} of these cores"
        line += f" The step is then busy {known.busy_after:.0%} of the time, and {cores}."
    return line
