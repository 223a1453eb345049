"""Words the answer, why it is so, and what each `--accept` would add. Nothing here claims more than the rows show."""

from suite.catalog.knobs import DECODED, STORAGE
from suite.report import causes, figures, levels, opening, script_verdict
from suite.report.figures import Figures
from suite.report.prose import candidate_text, rate_text, ratio_text
from suite.values import evidence, units
from suite.values.conditions import CONDITIONS
from suite.values.result import Row, StudyResult, fastest_unconverted
from suite.values.spec import Candidate
from suite.values.trial import Trial


def of(result: StudyResult) -> str:
    """Word the answer. That of `tune` has three lines: a plain DataLoader, the winner, and the knobs."""
    best = result.best
    if not result.asked.is_timed:
        return _audit_verdict(result.trials)
    if best is None:
        if any(trial.status == "ok" for trial in result.trials):
            return "No setting was within the limits on memory, CPUs and mixing, and free of conditions."
        return "No trial succeeded."
    winner = _about_the_winner(result, best, figures.of(result, best))
    if not result.asked.recommends:
        return winner
    if result.script:
        winner = script_verdict.of(result, result.script, winner)
    return "\n".join([opening.about_a_plain_loader(result, best), winner, opening.about_the_knobs(result)])


def is_firm(result: StudyResult) -> bool:
    return result.succeeded and not evidence.leaves_it_open(result)


def _about_the_winner(result: StudyResult, best: Row, known: Figures) -> str:
    name = candidate_text(best.candidate, result.baseline.candidate if result.baseline else None)
    if result.settling_budget and evidence.leaves_it_open(result):
        return _undecided(result, best, name, result.settling_budget)
    if known.is_fed:
        return _fed(best, known, name)
    if best.is_baseline and result.asked.recommends:
        return f"Keep the baseline, {name}, at {rate_text(best)} samples/s: {_why_nothing_beat_it(best, known)}."
    sentence = f"Use {name}: {rate_text(best)} samples/s"
    if best.speedup and evidence.beats_the_baseline(best, result.leaderboard):
        sentence += f", {ratio_text(best.speedup, None)} the baseline"
    if ties := [row for row in result.leaderboard if row.role == "tie"]:
        sentence += f"; its repeats tie with {units.counted(len(ties), 'other setting')}"
    return sentence + "."


def _why_nothing_beat_it(baseline: Row, known: Figures) -> str:
    if not known.others_tried:
        return "no other setting was measured"
    if any(row.conditions and figures.gains(row, baseline) for row in known.others_tried):
        return "nothing was measurably faster without --accept"
    return "nothing was measurably faster"


def _undecided(result: StudyResult, best: Row, name: str, budget: float) -> str:
    measured = f"made {rate_text(best)} samples/s" + (" in its one trial" if best.repeats == 1 else "")
    sentence = f"Too little evidence: {'the baseline' if best.is_baseline else 'the best so far'}, {name}, {measured}"
    if rival := evidence.contender(best, result.leaderboard):
        sentence += f", and {candidate_text(rival.candidate, best.candidate)} made {rate_text(rival)}"
    return f"{sentence}. --budget {units.whole_minutes(budget)} should settle it."


def _fed(best: Row, known: Figures, name: str) -> str:
    busy = f"keeps the step {known.busy_after:.0%} busy"
    if best.is_baseline:
        return f"The loader is not the problem: the baseline {busy}, so do not convert the data or add workers."
    sentence = f"Use {name}, the cheapest setting found that {busy}"
    if known.busy_before is not None:
        sentence += f", against the baseline's {known.busy_before:.0%}"
    if best.conversion is None:
        sentence += "; do not convert the data or add more workers"
    return sentence + "."


def explanation(result: StudyResult) -> list[str]:
    """Say why the verdict is what it is, and what would help next."""
    best = result.best
    if best is None or not result.asked.recommends:
        return about_conditions(result)
    known = figures.of(result, best)
    lines = script_verdict.about_time(result.script) if result.script else _about_time(result, best, known)
    if result.script and not script_verdict.trials_explain_it(result.script):
        return lines + about_workers(result)
    lines += causes.lines(result, best, known) + levels.explanation(result, best, known)
    lines += _about_converting(result, best)
    if result.dataset.obstacle:
        lines.append(f"The faster image pipeline could not be tried, because {result.dataset.obstacle}.")
    rival = evidence.contender(best, result.leaderboard)
    if rival and result.settling_budget and not evidence.leaves_it_open(result):
        lines.append(
            f"{candidate_text(rival.candidate, best.candidate)} made {rate_text(rival)}, but that is too little "
            f"evidence to prefer it. --budget {units.whole_minutes(result.settling_budget)} should settle it."
        )
    return lines + about_conditions(result)


def _about_time(result: StudyResult, best: Row, known: Figures) -> list[str]:
    baseline, samples = result.baseline, result.dataset.samples
    if baseline is None or known.busy_before is None:
        return []
    line = f"Now the step waits for data {1 - known.busy_before:.0%} of the time"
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
    gaining = [row for row in rows if result.best is None or figures.gains(row, result.best)]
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
    """Pick the best row for each set of conditions.

    One that ran beside the winner counts before a single trial, which may be lucky.
    """
    ranked = sorted((row for row in rows if row.conditions), key=lambda row: (row.gain is not None, row.rate))
    return sorted({tuple(row.conditions): row for row in ranked}.values(), key=lambda row: -row.rate)


def _flag(row: Row) -> str:
    return f"--accept {','.join(row.conditions)}"


def _gain_text(row: Row, winner: Row | None) -> str:
    line = f"{_flag(row)}: {_changes_text(row, winner)}"
    if winner is None:
        line += f" made {rate_text(row)} samples/s"
    else:
        line += f" made {ratio_text(figures.gain(row, winner), row.gain_ci95)} the winner"
    if row.ci95 is None and row.gain_ci95 is None:
        line += " in one trial, which may be noise"
    elif row.gain_ci95 and row.gain_ci95[0] < 1:
        line += ", which may be noise"
    return f"{line}. It {', and '.join(CONDITIONS[condition] for condition in row.conditions)}."


def _changes_text(row: Row, winner: Row | None) -> str:
    if winner is None or winner.library != row.library:
        return candidate_text(row.candidate)
    changed = {name: value for name, value in row.settings.items() if winner.settings.get(name) != value}
    return " ".join(f"{name}={str(value).lower()}" for name, value in changed.items())
