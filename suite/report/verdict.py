"""Words the answer, why it is so, and what each `--accept` would add. Nothing here claims more than the rows show."""

from suite.catalog.knobs import DECODED, STORAGE
from suite.report import causes, levels, script_verdict
from suite.report.prose import candidate_text, rate_text
from suite.values import evidence, stats, units
from suite.values.conditions import CONDITIONS
from suite.values.metrics import Metric
from suite.values.result import Row, StudyResult, fastest_unconverted
from suite.values.spec import Candidate
from suite.values.trial import Trial


def of(result: StudyResult) -> str:
    best = result.best
    if not result.asked.is_timed:
        return _audit_verdict(result.trials)
    if best is None:
        if any(trial.status == "ok" for trial in result.trials):
            return "No setting was within the limits on memory, CPUs and mixing, and free of conditions."
        return "No trial succeeded."
    name = candidate_text(best.candidate, result.baseline.candidate if result.baseline else None)
    if result.settling_budget and evidence.is_undecided(best, result.leaderboard):
        return _undecided(result, best, name, result.settling_budget)
    if causes.feeds_the_step(best):
        return _fed(best, result.baseline, name)
    if best.is_baseline and result.asked.recommends:
        return f"Keep the baseline, {name}: nothing was measurably faster than its {rate_text(best)} samples/s."
    sentence = f"Use {name}: {rate_text(best)} samples/s"
    if evidence.beats_the_baseline(best, result.leaderboard):
        sentence += f", {best.speedup:.1f}× the baseline"
    if ties := [row for row in result.leaderboard if row.role == "tie"]:
        sentence += f"; it ties with {units.counted(len(ties), 'other setting')}, and is the simplest"
    return sentence + "."


def _undecided(result: StudyResult, best: Row, name: str, budget: float) -> str:
    measured = f"made {rate_text(best)} samples/s" + (" in its one trial" if best.repeats == 1 else "")
    sentence = f"Too little evidence: {'the baseline' if best.is_baseline else 'the best so far'}, {name}, {measured}"
    if rival := evidence.contender(best, result.leaderboard):
        sentence += f", and {candidate_text(rival.candidate, best.candidate)} made {rate_text(rival)}"
    return f"{sentence}. --budget {units.whole_minutes(budget)} should settle it."


def _fed(best: Row, baseline: Row | None, name: str) -> str:
    busy = f"keeps the step {best.metrics[Metric.UTILISATION]:.0%} busy"
    if best.is_baseline:
        return f"The loader is not the problem: the baseline {busy}, so do not convert the data or add workers."
    sentence = f"Use {name}, the cheapest setting found that {busy}"
    if baseline and Metric.UTILISATION in baseline.metrics:
        sentence += f", against the baseline's {baseline.metrics[Metric.UTILISATION]:.0%}"
    if best.conversion is None:
        sentence += "; do not convert the data or add more workers"
    return sentence + "."


def explanation(result: StudyResult) -> list[str]:
    """Say why the verdict is what it is, and what would help next."""
    best = result.best
    if best is None or not result.asked.recommends:
        return about_conditions(result)
    lines = script_verdict.about_time(result.script) if result.script else _about_time(result, best)
    if result.script and not script_verdict.trials_explain_it(result.script):
        return lines + about_workers(result)
    lines += [*causes.lines(result, best), *levels.explanation(result, best), *_about_converting(result, best)]
    in_place = sorted({row.library for row in result.leaderboard if row.conversion is None})
    if result.dataset.is_packed and in_place:
        lines.append(f"{' and '.join(in_place)} reads this data in place, with no conversion.")
    if result.dataset.obstacle:
        lines.append(f"The faster image pipeline could not be tried, because {result.dataset.obstacle}.")
    rival = evidence.contender(best, result.leaderboard)
    if rival and result.settling_budget and not evidence.is_undecided(best, result.leaderboard):
        lines.append(
            f"{candidate_text(rival.candidate, best.candidate)} made {rate_text(rival)}, but that is too little "
            f"evidence to prefer it. --budget {units.whole_minutes(result.settling_budget)} should settle it."
        )
    return lines + about_conditions(result)


def _about_time(result: StudyResult, best: Row) -> list[str]:
    baseline, samples = result.baseline, result.dataset.samples
    if not (baseline and Metric.UTILISATION in baseline.metrics):
        return []
    line = f"Now the step waits for data {1 - baseline.metrics[Metric.UTILISATION]:.0%} of the time"
    if samples:
        line += f", and an epoch takes {units.duration(samples / baseline.rate)}"
        if not best.is_baseline:
            line += f". With the winner it takes {units.duration(samples / best.rate)}"
    return [line + "."]


def _audit_verdict(trials: list[Trial]) -> str:
    audited = [trial for trial in trials if trial.status != "unsupported"]
    if not audited:
        return "No library could be audited."
    failed = [trial for trial in audited if trial.status != "ok"]
    names = ", ".join(dict.fromkeys(trial.candidate.short_library for trial in failed or audited))
    return f"The audit {'failed' if failed else 'passed'} for {names}."


def _about_converting(result: StudyResult, best: Row) -> list[str]:
    price, plain = best.conversion, fastest_unconverted(result.leaderboard)
    if price is None:
        return _about_formats_that_lost(result)
    cost = f"Converting the whole dataset takes about {units.duration(price.seconds)} and {units.size(price.bytes)}"
    if plain is None:
        return [f"{cost}."]
    if not price.pays_after_epochs:
        return [f"{cost}, and was not shown to pay: reading the files as they are is as fast."]
    return [
        f"{cost}, and pays after {units.counted(price.pays_after_epochs, 'epoch')}. "
        f"Without converting, the best is {candidate_text(plain.candidate)} at {rate_text(plain)}."
    ]


def _about_formats_that_lost(result: StudyResult) -> list[str]:
    """Advise against converting, but only for the formats that were measured."""
    converted = [row for row in result.leaderboard if row.conversion]
    if not converted or any(row.conversion and row.conversion.pays_after_epochs for row in converted):
        return []
    formats = " or ".join(dict.fromkeys(_format_text(row.candidate) for row in converted))
    has_images = result.dataset.task is not None or any(STORAGE.name in trial.settings for trial in result.trials)
    if has_images and all(row.candidate.storage != DECODED for row in converted):
        return [f"Converting for {formats} was not shown to pay. storage={DECODED} has no figure, and still might."]
    return [f"Do not convert the data for {formats}: that was not shown to pay."]


def _format_text(candidate: Candidate) -> str:
    return candidate.short_library if candidate.storage == STORAGE.default else f"storage={candidate.storage}"


def about_conditions(result: StudyResult) -> list[str]:
    rows = _best_for_each(result.leaderboard)
    gaining = [row for row in rows if _gains(row, result.best)]
    found = [*about_workers(result), *(_gain_text(row, result.best) for row in gaining)]
    if idle := [_flag(row) for row in rows if row not in gaining and len(row.conditions) == 1]:
        found.append(f"No gain was seen from {' or '.join(idle)}.")
    return found


def about_workers(result: StudyResult) -> list[str]:
    if not (result.keeps_workers and result.best):
        return []
    kept = "keeps its workers" if result.best.candidate.workers else "stays without workers"
    return [f"The loader {kept}, because {result.worker_hazards[0].why}."]


def _best_for_each(rows: list[Row]) -> list[Row]:
    """Pick the best row for each set of conditions. Repeats count before a single trial, which may be lucky."""
    ranked = sorted((row for row in rows if row.conditions), key=lambda row: (row.repeats > 1, row.rate))
    return sorted({tuple(row.conditions): row for row in ranked}.values(), key=lambda row: -row.rate)


def _gains(row: Row, winner: Row | None) -> bool:
    return winner is None or row.rate > winner.rate * (1 + stats.NEGLIGIBLE)


def _flag(row: Row) -> str:
    return f"--accept {','.join(row.conditions)}"


def _gain_text(row: Row, winner: Row | None) -> str:
    name = candidate_text(row.candidate, winner.candidate if winner else None)
    line = f"{_flag(row)}: {name} made {rate_text(row)} samples/s"
    if winner:
        line += f", {row.rate / winner.rate:.2f}× the winner"
    if row.ci95 is None:
        line += " in one trial"
    elif winner and winner.ci95 and row.ci95[0] < winner.ci95[1]:
        line += ", which may be noise"
    return f"{line}. It {', and '.join(CONDITIONS[condition] for condition in row.conditions)}."
