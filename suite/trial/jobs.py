"""Answers each kind of request."""

from functools import partial
from importlib.util import find_spec
from typing import Any

from suite.adapters import catalog
from suite.loading.user import wrappers
from suite.system import references
from suite.tasks import compose
from suite.tasks.catalog import TASKS, recipe_named
from suite.trial import measure, messages, ranks, stages
from suite.trial.user import building, hazards

if find_spec("torchvision"):  # a script's own Python may lack it, and then has no use for tasks
    for _task in TASKS:  # here in the host, so that no trial pays for importing them
        references.resolve(_task.implementation)


def answer(request: messages.Request[Any]) -> Any:
    match request:
        case messages.RunTrial(spec):
            return ranks.run(spec, partial(measure.measure, spec))
        case messages.MeasureStages(workload, candidate):
            return stages.measure(workload, candidate)
        case messages.MeasureStep(workload, candidate):
            return stages.measure_step(workload, candidate)
        case messages.ReadRecipe(reference):
            return compose.reading_of(recipe_named(reference))
        case messages.DescribeLibrary(name):
            return catalog.lookup(name)
        case messages.DescribeObject(reference):
            return building.describe(reference)
        case messages.SurveyObject(reference, keep):
            return building.survey(reference, keep)
        case messages.FindHazards(reference):
            return hazards.find(wrappers.inner_loader(building.build(reference).loader))
        case messages.Post(key, content):
            store = ranks.torchrun_store()
            store.set(key, content)
            store.get(key)  # `set` returns before the store has it, and this process is about to be killed
            return None
        case messages.Collect(key):
            return ranks.torchrun_store().get(key)
        case messages.Call(reference, arguments):
            return references.resolve(reference)(**arguments)
    raise TypeError(f"{request} is no request")
