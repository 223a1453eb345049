"""Runs in a job, as a trial would."""

from suite.user_loader.measured import building


def first_batch(reference):
    return repr(next(iter(building.build(reference).loader)))
