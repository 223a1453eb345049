"""`suite best` finds the stored winner for this machine and data, and tells whether it still holds."""

from suite.catalog.libraries import LIBRARIES
from suite.commands.data import ENOUGH_FOR_A_STUDY, open_source
from suite.runner import environments
from suite.system.machine import detect_machine
from suite.system.redact import redact
from suite.tracking import client, history
from suite.values.errors import InputError
from suite.values.machine import Machine
from suite.values.options import TUNE
from suite.values.result import StudyResult
from suite.values.spec import digest


def recall(data: object, layout: str | None = None, columns: str | None = None) -> tuple[StudyResult, list[str]]:
    """Gives the newest result, and each reason why it is stale."""
    source = open_source(data, layout, ENOUGH_FOR_A_STUDY, columns)
    machine, uri = detect_machine(), client.tracking_uri()
    if not client.is_empty(uri):
        connection = history.reach(uri)
        wanted = {"suite.command": TUNE.name, "dataset.key": digest(source.name)}
        for tags in (wanted | {"machine.fingerprint": machine.fingerprint}, wanted):
            for result in history.results(connection, tags):
                assert isinstance(result, StudyResult)
                return result, _changes(result, source.fingerprint, machine)
    raise InputError(f"{redact(uri)} holds no study of {source.name}. Run `suite tune --data {source.name}` first.")


def _changes(result: StudyResult, data_fingerprint: str, machine: Machine) -> list[str]:
    changes = []
    if result.dataset.fingerprint != data_fingerprint:
        changes.append("the data has changed")
    then = result.machine
    if then.fingerprint != machine.fingerprint:
        changes.append(f"the hardware differs (it was {then.cpus} x {then.cpu_model} on {then.hostname})")
    for name, version in result.versions.items():
        if name in LIBRARIES and (now := environments.version(LIBRARIES[name])) != version:
            changes.append(f"{name} was {version} and is {now or 'not installed'}")
    return changes
