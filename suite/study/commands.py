"""What `tune`, `bench` and `check` measure."""

import math

from suite.data.manifest import select
from suite.search import confirm
from suite.search.bench import is_fed
from suite.search.explore import Explorer
from suite.spec import Candidate, Trial
from suite.study import subject as subjects
from suite.study.notices import notice
from suite.study.session import Session
from suite.tasks import step_names

DEFAULT_BUDGET = 180.0
_EPOCHS_IN_BUDGET = 70  # sets the sample's size: fewer, and too few trials fit
_AUDITED = 640


def tune(session: Session) -> None:
    subject, budget = session.subject, session.options.budget or DEFAULT_BUDGET
    _take_sample(session, min(budget / _EPOCHS_IN_BUDGET, 10))
    session.open_spaces("search")
    first = _measure_baseline(session)
    if is_fed(first) and session.allows(first):  # the loader is not the problem, unless that was luck
        confirm.confirm(session, [subject.baseline], most_rounds=confirm.ROUNDS)
        repeats = confirm.repeats(session.trials).get(subject.baseline, [first])
        if sum(map(is_fed, repeats)) > len(repeats) / 2:
            return
    baseline = subject.baseline if first.rankable else None
    explorer = Explorer(session, session.spaces, session.guess, session.options.seed, session.fleet)

    def reserve(essential: bool) -> float:
        leader = max((trial for trial in session.trials if trial.rankable), key=lambda trial: trial.rate, default=first)
        pair = session.expected_seconds(leader.candidate) + (session.expected_seconds(baseline) if baseline else 0)
        return 2 * pair if essential else max(confirm.SHARE * budget, 2 * pair)

    explorer.run(reserve, _earlier_winners(session))
    if session.fleet:
        session.live.say(f"The search learnt from {session.fleet.received} trials of the shared study")
        session.notices += [notice("fleet-lost", error=session.fleet.error)] if session.fleet.error else []
    if explorer.left_out:
        missing = sum(map(session.expected_seconds, explorer.left_out))
        # A longer budget takes a larger sample, so every trial grows with it.
        enough = 1.5 * (budget + missing + max(0, -session.remaining()))
        names = ", ".join(candidate.library for candidate in explorer.left_out)
        session.notices.append(notice("budget-too-short", libraries=names, budget=f"{math.ceil(enough / 60)}m"))
    ranking = explorer.ranking()
    session.live.say("Measuring the finalists again")
    unconverted = [own for own in ranking if not session.library(own.library).needs_conversion(own.settings)]
    confirm.confirm(session, confirm.finalists(session, baseline, ranking, explorer.fed(), unconverted))


def bench(session: Session) -> None:
    stated = session.options.set
    workers = max(map(int, stated.get("num_workers", [session.subject.baseline.workers])))
    batch_size = max(map(int, stated.get("batch_size", [session.subject.baseline.batch_size])))
    _take_sample(session, 3.0, largest_round=workers * batch_size)
    subject = session.subject
    trains = session.options.epochs and step_names.may_be_model(subject.workload.step)
    if trains and subject.source.can_validate(subject.workload.labels):
        session.validation = str(select(subject.source.splits["val"], mix=False).folder)
    session.open_spaces("bench")
    grid = []
    for space in session.spaces:
        for candidate in space.grid():
            if session.points and (candidate.workers, candidate.batch_size) not in session.points:
                continue
            if session.limits.can_run(space.library, candidate):
                grid.append(candidate)
            else:
                session.refuse(candidate, "bench", "it would not fit in the free memory, shared memory or open files")
    for repeat in range(session.options.repeats):
        for position, candidate in list(enumerate(grid))[:: -1 if repeat % 2 else 1]:
            done = [trial for trial in session.trials if trial.candidate == candidate and not trial.disturbed]
            if len(done) > repeat or candidate in confirm.disqualified(done):
                continue
            if session.remaining() < session.expected_seconds(candidate) and (repeat or position):
                _note_unmeasured(session, grid)
                return
            session.measure(candidate, "bench")


def check(session: Session) -> None:
    subject = session.subject
    if subject.source.opaque:
        _take_sample(session, 3.0)
    else:
        subjects.take(subject, None, session.options.seed)
        # Every file is checked; a sample is converted and audited.
        subjects.take(subject, session.options.samples or _AUDITED, session.options.seed)
        if "val" in subject.source.splits:
            subject.unreadable += select(subject.source.splits["val"], mix=False).skipped
    session.open_spaces("check")
    for space in session.spaces:
        for candidate in space.grid():
            if all(trial.candidate != candidate for trial in session.trials):
                session.measure(candidate, "check")


def _take_sample(session: Session, epoch_seconds: float, largest_round: int = 0) -> None:
    options = session.options
    if "sample_size" not in session.journal.header:  # a resumed study keeps its sample
        fitting = subjects.sample_size(session.subject, session.machine, epoch_seconds, largest_round)
        session.journal.update(sample_size=options.samples if session.subject.exact else fitting)
    size = session.journal.header["sample_size"]
    subjects.take(session.subject, size, options.seed)


def _measure_baseline(session: Session) -> Trial:
    subject, torch = session.subject, session.library("torch")
    while (
        not subject.facts.get("settings")
        and subject.baseline.workers
        and not session.limits.can_run(torch, subject.baseline)
    ):
        fewer = subject.baseline.settings | {"num_workers": subject.baseline.workers // 2}
        subject.baseline = torch.candidate(fewer, subject.source.opaque)  # as a user would, after the first crash
    earlier = [trial for trial in session.trials if trial.phase == "baseline" and not trial.disturbed]
    return earlier[0] if earlier else session.measure(subject.baseline, "baseline")


def _earlier_winners(session: Session) -> list[Candidate]:
    tags = session.journal.header["tags"]
    earlier = session.recorder.earlier_result({key: tags[key] for key in ("machine.fingerprint", "dataset.key")})
    return [Candidate(row["library"], row["settings"]) for row in earlier["leaderboard"][:3]] if earlier else []


def _note_unmeasured(session: Session, grid: list[Candidate]) -> None:
    unmeasured = len(set(grid) - {trial.candidate for trial in session.trials})
    enough = 20 + session.options.repeats * sum(map(session.expected_seconds, grid))
    what = f"{unmeasured} of the settings" if unmeasured else "all the repeats"
    session.notices.append(notice("budget-too-short", libraries=what, budget=f"{math.ceil(enough / 60)}m"))
