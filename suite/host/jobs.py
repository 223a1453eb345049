"""Answers each kind of request."""

from functools import partial
from importlib.util import find_spec
from typing import Any

from suite.catalog import libraries
from suite.catalog.tasks import TASKS, recipe_named
from suite.images.delivery import ImageDelivery
from suite.system import references
from suite.transforms import compose
from suite.trial import measure, messages, ranks, stages
from suite.trial.delivery import Delivery
from suite.trial.ranks import Group
from suite.user_loader import requests, wrappers
from suite.user_loader.measured import building, hazards
from suite.user_loader.measured.delivery import ObjectDelivery
from suite.values.spec import ImageWorkload, TrialSpec

if find_spec("torchvision"):  # a script's own Python may lack it, and then has no use for tasks
    for _task in TASKS:  # here in the host, so that no trial pays for importing them
        references.resolve(_task.implementation)


def delivery_for(spec: TrialSpec, group: Group) -> Delivery:
    if isinstance(spec.workload, ImageWorkload):
        return ImageDelivery(spec, spec.workload, group)
    return ObjectDelivery(spec, spec.workload, group)


def answer(request: messages.Request[Any]) -> object:
    match request:
        case messages.RunTrial(spec):
            return ranks.run(spec, partial(measure.measure, delivery_for, spec))
        case messages.MeasureStages(workload, candidate):
            return stages.measure(delivery_for, workload, candidate)
        case messages.MeasureStep(workload, candidate):
            return stages.measure_step(delivery_for, workload, candidate)
        case messages.ReadRecipe(reference):
            return compose.reading_of(recipe_named(reference))
        case messages.DescribeLibrary(name):
            return libraries.lookup(name)
        case requests.DescribeObject(reference):
            return building.describe(reference)
        case requests.SurveyObject(reference, keep, remembers):
            return building.survey(reference, keep, remembers)
        case requests.FindHazards(reference):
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
