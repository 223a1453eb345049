"""A result in words."""

import os

from suite.adapters.catalog import KNOBS, LIBRARIES
from suite.loading.knobs import WORKERS, Knob
from suite.system import references
from suite.values import units
from suite.values.metrics import Metric
from suite.values.result import Row, StudyResult, fastest_unconverted
from suite.values.spec import Candidate
from suite.values.stages import Stages
from suite.values.trial import Trial

STAGES = {
    "read": "waiting for reads",
    "decode": "decoding",
    "transform": "the transform",
    "getitem": "your Dataset's own code",
    "collate": "collation",
    "transfer": "normalising and moving the batch",
    "step": "the training step",
}
_NEXT = {
    "read": "Faster storage, a local copy or more workers would help next.",
    "decode": "More cores, smaller source images or storage=decoded would help next.",
    "transform": "More cores, or moving the transform to the GPU, would help next.",
    "getitem": "More cores, or computing that ahead of time, would help next.",
    "collate": "A cheaper collate function would help next.",
    "transfer": "More cores, or a GPU to normalise on, would help next.",
    "step": "Only a faster step would help.",
}


def settings_text(candidate: Candidate, but: str = "") -> str:
    """The main knobs, and any other that is not at its default."""
    knobs = LIBRARIES[candidate.library].knobs if candidate.library in LIBRARIES else KNOBS
    main, others = [], []
    for name, value in sorted(candidate.settings.items(), key=lambda item: item[0] != WORKERS.name):
        knob = knobs.get(name) or Knob(name, [""])  # a plug-in's own, whose default we do not know
        if knob.always_shown:
            main.append(knob.text(value))
        elif value != knob.plain_value and name != but:
            others.append(knob.text(value))
    return ", ".join([*main, *others])


def candidate_text(candidate: Candidate) -> str:
    return f"{candidate.short_library} ({settings_text(candidate)})"


def rate_text(row: Trial) -> str:
    return units.rate(row.rate, row.ci95)


def verdict(result: StudyResult) -> str:
    best = result.best
    if result.command == "check":
        return _audit_verdict(result.trials)
    if best is None:
        if any(trial.status == "ok" for trial in result.trials):
            return "No setting was within the limits on memory, CPUs and mixing."
        return "No trial succeeded."
    if result.diagnosis.winner_bottleneck == "step":
        return _fed_verdict(best, result.baseline)
    name = candidate_text(best.candidate)
    if best.is_baseline and result.command == "tune":
        return f"Keep the baseline, {name}: nothing was measurably faster than its {rate_text(best)} samples/s."
    sentence = f"Use {name}: {rate_text(best)} samples/s"
    if best.speedup and not best.is_baseline:
        sentence += f", {best.speedup:.1f}× the baseline"
    if ties := [row for row in result.leaderboard if row.role == "tie"]:
        sentence += f"; it ties with {units.counted(len(ties), 'other setting')}, and is the simplest"
    return sentence + "."


def _fed_verdict(best: Row, baseline: Row | None) -> str:
    busy = f"keeps the step {best.metrics[Metric.UTILISATION]:.0%} busy"
    if best.is_baseline:
        return f"The loader is not the problem: the baseline {busy}, so do not convert the data or add workers."
    sentence = f"Use {candidate_text(best.candidate)}, the cheapest setting found that {busy}"
    if baseline and Metric.UTILISATION in baseline.metrics:
        sentence += f", against the baseline's {baseline.metrics[Metric.UTILISATION]:.0%}"
    if best.conversion is None:
        sentence += "; do not convert the data or add more workers"
    return sentence + "."


def _audit_verdict(trials: list[Trial]) -> str:
    audited = [trial for trial in trials if trial.status != "unsupported"]
    if not audited:
        return "No library could be audited."
    failed = [trial for trial in audited if trial.status != "ok"]
    names = ", ".join(dict.fromkeys(trial.candidate.short_library for trial in failed or audited))
    return f"The audit {'failed' if failed else 'passed'} for {names}."


def explanation(result: StudyResult) -> list[str]:
    """Why, and what would help next."""
    found, best = result.diagnosis, result.best
    if best is None or result.command != "tune":
        return []
    lines = [f"The baseline's bottleneck is {_stage_text(found.stages, found.bottleneck)}."]
    if found.hottest and found.bottleneck in ("getitem", "read"):
        lines.append("Hottest: " + ", ".join(f"{hot.function} {hot.share:.0%}" for hot in found.hottest) + ".")
    remaining = found.winner_bottleneck
    if found.ceiling and found.share_of_ceiling and remaining:
        # The ceiling is measured once, so noise can take the share past 1.
        share = f"{found.share_of_ceiling:.0%} of" if found.share_of_ceiling < 1 else "about"
        lines.append(
            f"The winner runs at {share} its ceiling, {units.rate(found.ceiling)} samples/s; "
            f"its bottleneck is {STAGES[remaining]}. {_NEXT[remaining]}"
        )
    else:
        lines.append(f"The winner keeps {found.cores_used:.1f} of {result.machine.cpus} CPUs busy.")
    if found.cores_to_feed_step and remaining != "step":
        lines.append(
            f"The step is busy {best.metrics[Metric.UTILISATION]:.0%} of the time. "
            f"Feeding it takes the CPU time of about {found.cores_to_feed_step} of these cores."
        )
    return lines + _about_converting(best, result.leaderboard)


def _stage_text(stages: Stages, name: str) -> str:
    own, total = (units.two_digits(1e3 * wall) for wall in (stages[name].wall, sum(c.wall for c in stages.values())))
    return f"{STAGES[name]}: {own} of the {total} ms that a sample takes"


def _about_converting(best: Row, rows: list[Row]) -> list[str]:
    price, plain = best.conversion, fastest_unconverted(rows)
    if price is None:
        tried = any(row.conversion for row in rows)
        return ["Do not convert the data: no format paid for itself."] if tried else []
    cost = f"Converting the whole dataset takes about {units.duration(price.seconds)} and {units.size(price.bytes)}"
    if plain is None:
        return [f"{cost}."]
    if not price.pays_after_epochs:
        return [f"{cost}, and was not shown to pay: reading the files as they are is as fast."]
    return [
        f"{cost}, and pays after {units.counted(price.pays_after_epochs, 'epoch')}. "
        f"Without converting, the best is {candidate_text(plain.candidate)} at {rate_text(plain)}."
    ]


def code_to_paste(result: StudyResult) -> str:
    target = result.options.json or result.run_id
    again = ", data=your_data" if result.dataset.name.startswith(references.PICKLED) else ""
    return f"import suite\ntrainer.fit(model, datamodule=suite.load({target!r}{again}))"


def dataset_text(result: StudyResult) -> str:
    dataset, options = result.dataset, result.options
    name = "your object" if dataset.name.startswith(references.PICKLED) else os.path.basename(dataset.name)
    parts = ["a stream of unknown length" if dataset.endless else f"{dataset.samples:,} samples"]
    if dataset.classes:
        parts.append(f"{dataset.classes} classes")
    if dataset.tuned_on < dataset.samples:
        parts.append(f"measured on {dataset.tuned_on:,}")
    if dataset.task:
        parts += [f"recipe {os.path.basename(dataset.recipe)}", f"{dataset.page_cache} cache"]
    if options.classes:
        parts.append(f"only {', '.join(options.classes)}")
    if options.ranks > 1:
        parts.append(f"{options.ranks} ranks")
    if options.store:
        parts.append(f"stored in {options.store}")
    return f"{name}: {', '.join(parts)}"
