"""`suite paper`: a `bench` study for each experiment, and one run that draws them together."""

import math
import os
import time
from contextlib import closing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import product

from suite import cache, progress, units
from suite import journal as journals
from suite.data import remote
from suite.data.sources import open_source
from suite.errors import InputError, UserCodeError, unknown
from suite.journal import Journal
from suite.loaders.catalog import LIBRARIES
from suite.machine import Machine
from suite.report import html, landscape
from suite.report.live import Live
from suite.runner import environments
from suite.runner.runner import Runner
from suite.spec import Json
from suite.study import paper_plan
from suite.study import run as studies
from suite.study.notices import notice
from suite.study.options import parse
from suite.study.paper_plan import Experiment
from suite.tracking.recorder import Recorder

_SMALL_BUDGET = 19 * 60
_LEAST_SECONDS = 30  # worth starting a study for
_PASSED_ON = ("other-load", "server-lost", "library-skipped")


def run(given: Json, live: Live, started: float) -> Json:
    options = parse(**{name: given[name] for name in ("libraries", "store", "budget", "json", "seed", "resume")})
    machine = Machine.detect()
    with progress.sent_to(live.progress), closing(live), closing(Runner(machine)) as runner:
        runner.hosts.preload()
        journal = studies.resumed(options.resume, "paper") if options.resume else None
        asked = journal.header["params"] if journal else _request(given, options.stored())
        plan = list(paper_plan.experiments(_data(asked), asked["libraries"], asked["store"], asked["scale"] == "full"))
        budget = options.budget or (asked["budget"] or math.inf) - (journal.header["seconds"] if journal else 0)
        done = journal.header["done"] if journal else []
        rounds = product(range(1, paper_plan.REPEATS + 1), plan)
        due = [(repeat, experiment) for repeat, experiment in rounds if [repeat, experiment.name] not in done]
        guess = sum(experiment.guessed_seconds(repeat, machine) for repeat, experiment in due)
        expected = f"at most {units.duration(budget)}" if budget < guess else f"roughly {units.duration(guess)}"
        live.say(f"suite paper, {asked['scale']} scale: {len(plan)} experiments. Expected duration: {expected}.")
        with studies.sole_use_of_machine(live) as waited:
            journal = journal or _new_journal(asked, machine)
            recorder, status = Recorder(journal, []), "FAILED"
            try:
                recorder.ready()
                live.say(f"Run {journal.run_id}")
                interrupted = _conduct(journal, due, runner, live, started + waited + budget)
                result = _conclude(journal, plan, machine, interrupted)
                journal.report_file.write_text(html.paper_page(result), encoding="utf-8")
                cache.write_json(journal.result_file, result)
                status = studies.status_of(result)
            finally:
                recorder.close(status)
    return studies.delivered(journal, recorder, options.json)


def _request(given: Json, options: Json) -> Json:
    scale = given["scale"] or "small"
    if scale not in ("small", "full"):
        raise unknown("scale", scale, ["small", "full"])
    if options["store"] and not remote.is_remote(options["store"]):
        raise InputError("The remote experiments need --store s3://bucket/prefix, not a folder.")
    for name in set(options["libraries"]) - LIBRARIES.keys():
        raise InputError(f"`suite paper` takes built-in libraries. Measure {name} with `suite bench`.")
    asked = {"scale": scale, "store": options["store"], "seed": options["seed"]}
    asked["budget"] = options["budget"] or (_SMALL_BUDGET if scale == "small" else None)
    installed = [name for name in paper_plan.ITS_LIBRARIES if environments.version(LIBRARIES[name])]
    for name in ("cifar10", "coco"):
        source = open_source(given[name]) if given[name] else None
        if source and source.has_boxes != (name == "coco"):
            raise InputError(f"{source.name} is not laid out as --{name} needs. See the data in docs/usage.md.")
        asked[name] = source and source.name
    return asked | {"libraries": options["libraries"] or installed}


def _data(asked: Json) -> dict[str, str]:
    random = f"random:count={paper_plan.DATASETS['random'].samples}" if asked["scale"] == "full" else "random"
    return {"random": random} | {name: asked[name] for name in ("cifar10", "coco") if asked[name]}


def _new_journal(asked: Json, machine: Machine) -> Journal:
    state: Json = {"done": [], "refused": {}, "seconds": 0.0, "launcher_run_id": os.environ.get("MLFLOW_RUN_ID")}
    name = f"paper {asked['scale']}"
    return Journal.create(command="paper", name=name, params=asked, tags=studies.machine_tags(machine), **state)


def _parts(journal: Journal) -> dict[str, Journal]:
    ours = (own for own in Journal.all() if own.header["tags"].get("suite.paper") == journal.folder.name)
    return {own.header["name"]: own for own in ours}


def _conduct(journal: Journal, due: list[tuple[int, Experiment]], runner: Runner, live: Live, deadline: float) -> bool:
    """Every experiment gets its first repeat before any gets a second. Returns whether it was interrupted."""
    header = journal.header
    for repeat, experiment in due:
        name, began = experiment.name, time.monotonic()
        if deadline - began < _LEAST_SECONDS:
            break
        if name in header["refused"]:
            continue
        live.say(f"\n{name}, repeat {repeat} of {paper_plan.REPEATS}", "bold")
        earlier = _parts(journal).get(name)
        try:
            options = parse(**experiment.options, repeats=repeat, seed=header["params"]["seed"])
            options = replace(options, budget=min(deadline - began, 1e9), resume=earlier.run_id if earlier else None)
            result = studies.run(
                "bench",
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
        if result["interrupted"]:
            return True
        if not {"budget-too-short", "server-lost"} & {warning["code"] for warning in result["warnings"]}:
            journal.update(done=[*header["done"], [repeat, name]])
    return False


def _conclude(journal: Journal, plan: list[Experiment], machine: Machine, interrupted: bool) -> Json:
    header, parts = journal.header, _parts(journal)
    files = {own.name: parts[own.name].result_file for own in plan if own.name in parts}
    found = {name: cache.read_json(file) for name, file in files.items() if file.exists()}
    experiments = [
        {key: getattr(experiment, key) for key in ("name", "dataset", "mode", "model")}
        | {"run_id": own["run_id"], "samples": own["dataset"]["tuned_on"], "leaderboard": own["leaderboard"]}
        for experiment in plan
        if (own := found.get(experiment.name))
    ]
    result: Json = {
        "format": journals.FORMAT,
        "run_id": journal.run_id,
        "command": "paper",
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "interrupted": interrupted,
        "succeeded": any(experiment["leaderboard"] for experiment in experiments),
        "options": header["params"],
        "machine": asdict(machine) | {"fingerprint": machine.fingerprint},
        "dataset": next((own["dataset"] for own in found.values()), {"samples": 0, "classes": 0, "skipped": []}),
        "baseline": None,
        "best": None,
        "leaderboard": [],
        "experiments": experiments,
        "trials": [trial | {"timeline": {}, "traces": {}} for own in found.values() for trial in own["trials"]],
        "warnings": _warnings(journal, plan, found, interrupted),
        "report": str(journal.report_file),
        "seconds": header["seconds"],
    }
    measured = sum(trial["status"] == "ok" for trial in result["trials"])
    return result | {
        "findings": landscape.findings(result),
        "verdict": f"{measured} trials in {len(found)} experiments.",
    }


def _warnings(journal: Journal, plan: list[Experiment], found: dict[str, Json], interrupted: bool) -> list[Json]:
    header = journal.header
    missing = {"cifar10": "Add --cifar10.", "coco": "Add --coco.", "store": "Add --store s3://bucket/prefix."}
    left_out = {name.replace("store", "remote"): why for name, why in missing.items() if not header["params"][name]}
    warnings = [notice("left-out", experiment=name, reason=why) for name, why in (left_out | header["refused"]).items()]
    passed_on = {
        own["code"]: own for result in found.values() for own in result["warnings"] if own["code"] in _PASSED_ON
    }
    if interrupted:
        warnings.append(notice("interrupted", run_id=journal.run_id))
    elif short := sum([paper_plan.REPEATS, own.name] not in header["done"] for own in plan) - len(header["refused"]):
        warnings.append(notice("repeats-missing", count=short, run_id=journal.run_id))
    return warnings + list(passed_on.values())
