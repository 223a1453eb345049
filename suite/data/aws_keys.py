"""Finds the AWS keys once in a process, and hands them to its workers.

A search can be slow: it may run a `credential_process`, call STS, or wait for a metadata server that is not there.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING

from suite.system import redact

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

Exported = dict[str, str | None]  # as botocore's `refresh_using` gives keys; empty for none

_from_parent: Exported | None = None


@cache
def find() -> Credentials | None:
    """Return keys that renew themselves if they are temporary. botocore would search again whenever it found none."""
    from botocore.credentials import Credentials, RefreshableCredentials

    if _from_parent is None:
        return _search()
    if not _from_parent:
        return None
    if _from_parent["expiry_time"]:
        return RefreshableCredentials.create_from_metadata(_from_parent, lambda: _export(_search()), "parent")
    return Credentials(_from_parent["access_key"], _from_parent["secret_key"], _from_parent["token"])


def current() -> ReadOnlyCredentials | None:
    """Return the keys as they are now, after renewing any that will soon expire."""
    keys = find()
    if keys is None:
        return None
    frozen = keys.get_frozen_credentials()
    redact.known.update(filter(None, (frozen.access_key, frozen.secret_key, frozen.token)))
    return frozen


class ForWorkers:
    """A spawned worker that is sent this starts with its parent's keys, as a forked one does."""

    def __reduce__(self) -> tuple[Callable[[Exported | None], ForWorkers], tuple[Exported | None]]:
        is_for_a_worker = get_spawning_popen() is not None  # any other pickle may be stored
        return _receive, (_export(find()) if is_for_a_worker else None,)


def _receive(keys: Exported | None) -> ForWorkers:
    global _from_parent
    if keys is not None:
        _from_parent = keys
    return ForWorkers()


def _search() -> Credentials | None:
    from botocore.session import Session

    return Session().get_credentials()


def _export(keys: Credentials | None) -> Exported:
    if keys is None:
        return {}
    frozen = keys.get_frozen_credentials()
    expiry = getattr(keys, "_expiry_time", None)  # botocore has no public name for it
    return {
        "access_key": frozen.access_key,
        "secret_key": frozen.secret_key,
        "token": frozen.token,
        "expiry_time": expiry.isoformat() if expiry else None,
    }
