"""Runs in a job, as a trial would."""

from suite.trial import built


def first_batch(reference):
    return repr(next(iter(built.build(reference).loader)))
