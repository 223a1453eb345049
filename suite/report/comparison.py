"""Compares each study's winner with the first study's."""

import statistics
from dataclasses import dataclass

from suite.report import prose
from suite.report.tables import Column, Table
from suite.values import stats, units
from suite.values.metrics import Metric
from suite.values.result import Row, StudyResult
from suite.values.spec import short_name


@dataclass(frozen=True)
class Entry:
    name: str  # its file or run id, as the user gave it
    result: StudyResult
    best: Row
    reference: Row | None  # the first study's winner; None for that study itself

    @property
    def ratio(self) -> float:
        return self.best.rate / self.reference.rate if self.reference else 1.0

    @property
    def interval(self) -> list[float] | None:
        return stats.ratio_interval(self.best.rates, self.reference.rates) if self.reference else None


def entries(winners: list[tuple[str, StudyResult, Row]]) -> list[Entry]:
    first, *later = winners
    return [Entry(*first, None), *(Entry(*winner, first[2]) for winner in later)]


def sentences(compared: list[Entry]) -> list[str]:
    """Say of each study whether it is faster than the first, and which options were not the same."""
    first, said = compared[0], []
    for entry in compared[1:]:
        ratio = prose.ratio_text(entry.ratio, entry.interval)
        claims = {
            "faster": f"{entry.name} is faster than {first.name}",
            "slower": f"{first.name} is faster than {entry.name}",
        }
        claim = claims.get(_significance(entry), f"Neither {entry.name} nor {first.name} was shown to be faster")
        said.append(f"{claim}: the winner of {entry.name} runs at {ratio} the other's rate.")
        ours, theirs = _limiting_options(entry.result), _limiting_options(first.result)
        for name, only in ((entry.name, ours - theirs), (first.name, theirs - ours)):
            said += [f"Only {name} had {' '.join(sorted(only))}."] if only else []
    return said


def _limiting_options(result: StudyResult) -> set[str]:
    """Spell the options that narrowed or widened what could win."""
    options = result.options
    given = {
        "--accept": ",".join(sorted(options.accept)),
        "--keep": ",".join(options.keep),
        "--libraries": ",".join(sorted(map(short_name, options.libraries))),
        "--max-cpus": options.max_cpus,
        "--max-memory": options.max_memory and units.size(options.max_memory).replace(" ", ""),
        "--page-cache": options.page_cache,
        "--store": options.store,
    }
    knobs = {f"--set {name}={','.join(values)}" for name, values in options.set.items()}
    return knobs | {f"{flag} {value}" for flag, value in given.items() if value}


def table(compared: list[Entry]) -> Table:
    columns = [
        Column("study", study_text),
        Column("machine", machine_text),
        Column("data", lambda entry: prose.dataset_text(entry.result)),
        Column("winner", lambda entry: prose.candidate_text(entry.best.candidate)),
        Column("samples/s", lambda entry: prose.rate_text(entry.best), numeric=True),
        Column("ratio", _ratio_text, numeric=True),
        Column("at 95%", _significance),
    ]
    differences = _differences([entry.result for entry in compared])
    note = (
        f"These studies differ in {' and '.join(differences)}, so they did not do the same work." if differences else ""
    )
    return Table("Winners side by side", columns, compared, note=note)


def circumstances(compared: list[Entry]) -> Table:
    """Tabulate what else may account for a difference. If the baselines moved with the winners, the machine did."""
    first = compared[0].result.baseline
    columns = [
        Column("study", study_text),
        Column("baseline", lambda entry: _baseline_text(entry.result.baseline)),
        Column("samples/s", lambda entry: _baseline_rate(entry.result.baseline, first), numeric=True),
        Column("budget", lambda entry: _budget_text(entry.result)),
        Column("libraries", lambda entry: _libraries_text(entry.result)),
        Column("other load", lambda entry: _load_text(entry.result)),
    ]
    note = "Other load is the share of the CPUs that other processes took: in the median trial, and in the worst."
    return Table("How each was measured", columns, compared, note=note)


def tables(compared: list[Entry]) -> list[Table]:
    return [table(compared), circumstances(compared)]


def _baseline_text(baseline: Row | None) -> str:
    return prose.candidate_text(baseline.candidate) if baseline else "not measured"


def _baseline_rate(baseline: Row | None, first: Row | None) -> str:
    if not (baseline and baseline.rate):
        return ""
    if first is None or first is baseline or not first.rate:
        return prose.rate_text(baseline)
    return f"{prose.rate_text(baseline)}, {baseline.rate / first.rate:.2f}× the first"


def _budget_text(result: StudyResult) -> str:
    budget = units.duration(result.options.budget) if result.options.budget else "none"
    return f"{budget}; took {units.duration(result.seconds)}" if result.seconds else budget


def _libraries_text(result: StudyResult) -> str:
    return ", ".join(sorted({trial.candidate.short_library for trial in result.trials if trial.status == "ok"}))


def _load_text(result: StudyResult) -> str:
    loads = [min(1, trial.metrics[Metric.OTHER_LOAD]) for trial in result.trials if Metric.OTHER_LOAD in trial.metrics]
    return f"{statistics.median(loads):.0%}, up to {max(loads):.0%}" if loads else ""


def _differences(results: list[StudyResult]) -> list[str]:
    work = [
        {
            "data": result.dataset.is_same_data(results[0].dataset),
            "classes": tuple(result.options.classes),
            "recipe": result.dataset.recipe,
            "step": (result.options.step, result.options.precision),
            "ranks": result.options.ranks,
        }
        for result in results
    ]
    return [name for name in work[0] if len({of_study[name] for of_study in work}) > 1]


def study_text(entry: Entry) -> str:
    return f"{entry.name}, {entry.result.created[:10]}"


def machine_text(entry: Entry) -> str:
    machine = entry.result.machine
    return ", ".join([machine.hostname, f"{machine.cpus} CPUs", *machine.gpus[:1]])


def _ratio_text(entry: Entry) -> str:
    if entry.reference is None:
        return "1"
    interval = entry.interval
    return f"{entry.ratio:.2f}" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")


def _significance(entry: Entry) -> str:
    if entry.reference is None:
        return "reference"
    if entry.interval is None:
        return "unknown: no repeats"
    low, high = entry.interval
    if low > 1:
        return "faster"
    return "slower" if high < 1 else "no significant difference"
