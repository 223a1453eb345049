"""Words the verdict's first line, on a plain DataLoader, and its third, on the knobs."""

from suite.catalog.knobs import MAIN, WORKERS
from suite.report import figures, plain, prose
from suite.values import units
from suite.values.result import KnobEffect, Row, StudyResult
from suite.values.rounds import Finding

_PLAIN = "With a plain DataLoader"


def about_a_plain_loader(result: StudyResult, best: Row) -> str:
    row = plain.best_row(result)
    if row is None:
        return f"{_PLAIN}, no setting has a figure to recommend."
    keywords, script = plain.keywords(plain.arguments(row.candidate, result)), result.script
    if row.is_baseline:
        return f"{_PLAIN}, keep {keywords}{_why_it_stays(result, row)}."
    if row is best and script and script.samples_per_s and script.tuned_samples_per_s and not script.new_iterator_at:
        after, before = script.tuned_samples_per_s, script.samples_per_s
        return f"{_PLAIN}, use {keywords}: {units.rate(after)} samples/s, {after / before:.2f}× as it stands."
    line = f"{_PLAIN}, use {keywords}: {prose.rate_text(row)} samples/s"
    if row.speedup and row.speedup_ci95:
        line += f", {prose.ratio_text(row.speedup, row.speedup_ci95)} the baseline"
    return line + (", in trials." if script else ".")


def _why_it_stays(result: StudyResult, baseline: Row) -> str:
    if result.script and result.script.overruled:
        return ""
    others = [
        trial for trial in result.trials if plain.is_plain(trial.candidate) and trial.candidate != baseline.candidate
    ]
    if not others:
        return "; no other arguments were tried"
    if result.best and not result.best.is_baseline and plain.is_plain(result.best.candidate):
        return "; the script does not pass on the arguments that gain"
    rows = [row for row in result.leaderboard if plain.is_plain(row.candidate) and row.conditions]
    swept = [effect for effect in result.knobs if effect.plain and effect.knob == WORKERS.name]
    others_gain = any(e.finding == "matters" and baseline.candidate.workers not in e.near_best for e in swept)
    needs_a_flag = any(figures.gains(row, baseline) for row in rows) or (result.keeps_workers and others_gain)
    unasked = " without --accept" if needs_a_flag else ""
    return f"; no other arguments were shown to gain{unasked}"


def about_the_knobs(result: StudyResult) -> str:
    effects = [effect for effect in result.knobs if effect.plain or effect.winner]
    if not effects:
        return "No knob was swept, so none is known not to matter."
    flat, matters, unsure = (_knobs_with(finding, effects) for finding in ("flat", "matters", "unsure"))
    said = [f"Knobs that do not matter here (within 10%): {flat or 'none was shown'}."]
    said += [f"Knobs that do: {matters}."] if matters else []
    said += [f"Unsure: {unsure}."] if unsure else []
    return " ".join(said)


def _knobs_with(finding: Finding, effects: list[KnobEffect]) -> str:
    """Name the knobs with this finding, and say for which loader if it does not hold for both."""
    loaders = {effect.plain for effect in effects}
    names = []
    for knob in MAIN:
        found = [effect for effect in effects if effect.knob == knob.name and effect.finding == finding]
        if len(found) == len(loaders):
            names.append(prose.KNOBS_IN_WORDS[knob.name])
        elif found:
            names.append(f"{prose.KNOBS_IN_WORDS[knob.name]} ({'plain loader' if found[0].plain else 'winner'} only)")
    return ", ".join(names)
