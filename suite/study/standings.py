"""From trials to the leaderboard and its winner."""

import statistics
from dataclasses import asdict, dataclass, replace

from suite import stats
from suite.search import confirm
from suite.search.confirm import Repeats
from suite.spec import Candidate, Json, Trial
from suite.study.session import Session


@dataclass
class Standings:
    rows: list[Json]
    best: Json | None
    baseline: Json | None
    by_batch_size: list[Json]


def rank(command: str, session: Session) -> Standings:
    baseline = session.subject.baseline
    measured = _measurements(session.trials)
    allowed = {candidate: trials for candidate, trials in measured.items() if all(map(session.allows, trials))}
    repeated = {candidate: trials for candidate, trials in allowed.items() if len(trials) > 1}
    # The baseline is always measured, but wins only where the options leave room for it.
    if command == "tune" and len(allowed) > 1 and not _may_win(session, baseline):
        allowed.pop(baseline, None)
        repeated.pop(baseline, None)
    winner, equals = confirm.choose(repeated or allowed, session.cost) if allowed else (None, [])
    rows = {candidate: _row(trials, measured, session) for candidate, trials in measured.items()}
    for candidate, row in rows.items():
        row["role"] = "winner" if candidate == winner else "tie" if candidate in equals else ""
        row["is_baseline"] = candidate == baseline
    order = sorted(rows, key=lambda candidate: -rows[candidate]["samples_per_s"])
    shown = [
        candidate
        for candidate in order
        if command != "tune" or len(measured[candidate]) > 1 or candidate in (winner, baseline)
    ]
    for candidate in sorted(order, key=lambda candidate: candidate not in allowed):  # each library's best
        if not any(
            (other.library, other.storage) == (candidate.library, candidate.storage) and other != baseline
            for other in shown
        ):
            shown += [candidate] * (candidate not in shown)
    sizes: dict[int, Json] = {}
    for candidate in sorted(order, key=lambda candidate: (candidate != winner, candidate not in repeated)):
        if candidate in allowed:
            sizes.setdefault(candidate.batch_size, rows[candidate])
    failed_baseline = next((asdict(trial) for trial in session.trials if trial.phase == "baseline"), None)
    return Standings(
        rows=[rows[candidate] for candidate in order if candidate in shown],
        best=rows[winner] if winner else None,
        baseline=rows.get(baseline, failed_baseline),
        by_batch_size=[sizes[size] for size in sorted(sizes)],
    )


def _measurements(trials: list[Trial]) -> Repeats:
    """A finalist's repeats stand alone: the search trial that won it the place was partly luck."""
    found: Repeats = {}
    excluded = confirm.disqualified(trials)
    for trial in trials:
        if trial.rankable and trial.phase != "confirm" and trial.candidate not in excluded:
            found.setdefault(trial.candidate, []).append(trial)
    repeats = {key: own for key, own in confirm.repeats(trials).items() if key not in excluded}
    return repeats | found | {key: own for key, own in repeats.items() if len(own) > 1}


def _may_win(session: Session, baseline: Candidate) -> bool:
    knobs = session.library("torch").knobs
    stated = ((name, values) for name, values in session.options.set.items() if name in baseline.settings)
    as_stated = all(
        str(baseline.settings[name]) in {str(knobs[name].parse(v)) for v in values} for name, values in stated
    )
    return "torch" in session.libraries and as_stated


def _row(trials: list[Trial], measured: Repeats, session: Session) -> Json:
    """A TRIAL that stands for its repeats, under the run id of the middle one."""
    rates = [trial.rate for trial in trials]
    baseline = measured.get(session.subject.baseline)
    peers = [[trial.rate for trial in others] for others in measured.values() if others is not trials]
    middle = sorted(trials, key=lambda trial: trial.rate)[len(trials) // 2]
    names = {name for trial in trials for name in trial.metrics}
    metrics = {name: statistics.median(t.metrics[name] for t in trials if name in t.metrics) for name in sorted(names)}
    summary = replace(
        middle,
        samples_per_s=stats.centre(rates),
        ci95=stats.interval(rates, peers),
        repeats=len(trials),
        metrics=metrics,
    )
    row = asdict(replace(summary, timeline={}, traces={}, log="")) | {
        "rates": rates,
        "allowed": all(map(session.allows, trials)),
    }
    if baseline:
        theirs = [trial.rate for trial in baseline]
        row["speedup"] = stats.centre(rates) / stats.centre(theirs)
        row["speedup_ci95"] = None if trials is baseline else stats.ratio_interval(rates, theirs)
    return row
