"""`suite paper` runs a `bench` study for each experiment, and one run that draws them together."""

import math
import os
import time
from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import product

from suite.catalog.libraries import LIBRARIES
from suite.commands import studies as studies
from suite.commands.options import parse
from suite.images.sources import open_images
from suite.paper import report
from suite.paper.plan import DATASETS, ITS_LIBRARIES, REPEATS, Experiment, experiments
from suite.report.terminal import Live
from suite.runner import environments
from suite.runner.runner import Runner
from suite.system import processes, progress, remote
from suite.system.machine import detect_machine
from suite.tracking import client
from suite.tracking.journal import Journal
from suite.tracking.recorder import Recorder
from suite.values import units
from suite.values.errors import InputError, UserCodeError, unknown
from suite.values.machine import Machine
from suite.values.notices import Notice, notice
from suite.values.options import BENCH, Options, PaperOptions
from suite.values.result import DatasetFacts, ExperimentResult, PaperResult, Result
from suite.values.spec import Json

_SMALL_BUDGET = 19 * 60
_LEAST_SECONDS = 30  # worth starting a study for
_PASSED_ON = ("other-load", "server-lost", "library-skipped")


def run(given: Json, live: Live, started: float) -> PaperResult:
    options = parse(**{name: given[name] for name in ("libraries", "store", "budget", "json", "seed", "resume")})
    machine = detect_machine()
    with progress.sent_to(live.progress), closing(live), closing(Runner(machine)) as runner:
        runner.hosts.preload()
        journal = studies.resumed(options.resume, "paper") if options.resume else None
        asked = PaperOptions(**journal.header["params"]) if journal else _request(given, options)
        plan = list(experiments(_data(asked), asked.libraries, asked.store, asked.scale == "full"))
        budget = options.budget or (asked.budget or math.inf) - (journal.header["seconds"] if journal else 0)
        done = journal.header["done"] if journal else []
        rounds = product(range(1, REPEATS + 1), plan)
        due = [(repeat, experiment) for repeat, experiment in rounds if [repeat, experiment.name] not in done]
        guess = sum(experiment.guessed_seconds(repeat, machine) for repeat, experiment in due)
        expected = f"at most {units.duration(budget)}" if budget < guess else f"roughly {units.duration(guess)}"
        live.say(f"suite paper, {asked.scale} scale: {len(plan)} experiments. Expected duration: {expected}.")
        client.check_writable()
        with studies.sole_use_of_machine(live) as waited:
            journal = journal or _new_journal(asked, machine)
            recorder, status = Recorder(journal, []), "FAILED"
            try:
                recorder.ready()
                live.say(f"Run {journal.run_id}")
                interrupted = _conduct(journal, due, runner, live, started + waited + budget)
                with processes.held():
                    result = _conclude(journal, plan, machine, interrupted)
                    journal.save_result(result)
                    journal.report_file.write_text(report.page(result), encoding="utf-8")
                status = studies.status_of(result)
            finally:
                recorder.close(status)
    return studies.delivered(PaperResult, journal, recorder, options.json)


def _request(given: Json, options: Options) -> PaperOptions:
    scale = given["scale"] or "small"
    if scale not in ("small", "full"):
        raise unknown("scale", scale, ["small", "full"])
    if options.store and not remote.is_remote(options.store):
        raise InputError("The remote experiments need --store s3://bucket/prefix, not a folder.")
    if plug_ins := [name for name in options.libraries if name not in LIBRARIES]:
        raise InputError(f"`suite paper` takes built-in libraries. Measure {plug_ins[0]} with `suite bench`.")
    return PaperOptions(
        scale=scale,
        store=options.store,
        seed=options.seed,
        budget=options.budget or (_SMALL_BUDGET if scale == "small" else None),
        cifar10=given["cifar10"] and _checked(given["cifar10"], "--cifar10", "labels"),
        coco=given["coco"] and _checked(given["coco"], "--coco", "boxes"),
        libraries=options.libraries or [name for name in ITS_LIBRARIES if environments.version(LIBRARIES[name])],
    )


def _checked(data: str, option: str, target_kind: str) -> str:
    source = open_images(data)
    if source.target_kind != target_kind:
        raise InputError(f"{source.name} is not laid out as {option} needs. See docs/image-data.md.")
    return source.name


def _data(asked: PaperOptions) -> dict[str, str]:
    random = f"random:count={DATASETS['random'].samples}" if asked.scale == "full" else "random"
    named = {"random": random, "cifar10": asked.cifar10, "coco": asked.coco}
    return {name: data for name, data in named.items() if data}


def _new_journal(asked: PaperOptions, machine: Machine) -> Journal:
    state: Json = {"done": [], "refused": {}, "seconds": 0.0, "launcher_run_id": os.environ.get("MLFLOW_RUN_ID")}
    name = f"paper {asked.scale}"
    return Journal.create(command="paper", name=name, params=asdict(asked), tags=studies.machine_tags(machine), **state)


def _parts(journal: Journal) -> dict[str, Journal]:
    ours = (part for part in Journal.all() if part.header["tags"].get("suite.paper") == journal.folder.name)
    return {part.header["name"]: part for part in ours}


def _conduct(journal: Journal, due: list[tuple[int, Experiment]], runner: Runner, live: Live, deadline: float) -> bool:
    """Every experiment gets its first repeat before any gets a second. Returns whether it was interrupted."""
    header = journal.header
    for repeat, experiment in due:
        name, began = experiment.name, time.monotonic()
        if deadline - began < _LEAST_SECONDS:
            break
        if name in header["refused"]:
            continue
        live.say(f"\n{name}, repeat {repeat} of {REPEATS}", "bold")
        earlier = _parts(journal).get(name)
        try:
            options = parse(**experiment.options, repeats=repeat, seed=header["params"]["seed"])
            options = replace(options, budget=min(deadline - began, 1e9), resume=earlier.run_id if earlier else None)
            result = studies.run(
                BENCH,
                options,
                live,
                part=studies.Part(runner, name, {"suite.paper": journal.folder.name}, experiment.points(repeat)),
            )
        except KeyboardInterrupt:
            return True
        except InputError as error:  # such as two ranks on one GPU: the other experiments still stand
            if isinstance(error, UserCodeError) or earlier:
                raise
            journal.update(refused=header["refused"] | {name: str(error)})
            continue
        finally:
            journal.update(seconds=header["seconds"] + time.monotonic() - began)
        if result.interrupted:
            return True
        if not {"budget-too-short", "server-lost"} & {warning.code for warning in result.warnings}:
            journal.update(done=[*header["done"], [repeat, name]])
    return False


def _conclude(journal: Journal, plan: list[Experiment], machine: Machine, interrupted: bool) -> PaperResult:
    parts = {name: part for name, part in _parts(journal).items() if part.result_file.exists()}
    found = {experiment.name: parts[experiment.name].result() for experiment in plan if experiment.name in parts}
    measured = [
        ExperimentResult(
            experiment.name,
            experiment.dataset,
            experiment.mode,
            experiment.model,
            part.run_id,
            part.dataset.tuned_on,
            part.leaderboard,
        )
        for experiment in plan
        if (part := found.get(experiment.name))
    ]
    result = PaperResult(
        run_id=journal.run_id,
        command="paper",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        interrupted=interrupted,
        succeeded=any(experiment.leaderboard for experiment in measured),
        options=PaperOptions(**journal.header["params"]),
        machine=machine,
        dataset=next((part.dataset for part in found.values()), DatasetFacts()),
        experiments=measured,
        trials=[replace(trial, timeline={}, traces={}) for part in found.values() for trial in part.trials],
        warnings=_warnings(journal, plan, found, interrupted),
        report=str(journal.report_file),
        seconds=journal.header["seconds"],
    )
    sound = [trial for trial in result.trials if trial.status == "ok"]
    result.findings, result.verdict = report.findings(result), f"{len(sound)} trials in {len(found)} experiments."
    return result


def _warnings(journal: Journal, plan: list[Experiment], found: dict[str, Result], interrupted: bool) -> list[Notice]:
    header = journal.header
    missing = {"cifar10": "Add --cifar10.", "coco": "Add --coco.", "store": "Add --store s3://bucket/prefix."}
    left_out = {name.replace("store", "remote"): why for name, why in missing.items() if not header["params"][name]}
    warnings = [notice("left-out", experiment=name, reason=why) for name, why in (left_out | header["refused"]).items()]
    passed_on = {
        warning.code: warning for part in found.values() for warning in part.warnings if warning.code in _PASSED_ON
    }
    short = [
        experiment
        for experiment in plan
        if [REPEATS, experiment.name] not in header["done"] and experiment.name not in header["refused"]
    ]
    if interrupted:
        warnings.append(notice("interrupted", run_id=journal.run_id))
    elif short:
        warnings.append(notice("repeats-missing", count=len(short), run_id=journal.run_id))
    return warnings + list(passed_on.values())
