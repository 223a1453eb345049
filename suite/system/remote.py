"""Reads and writes objects on S3, with the usual AWS variables, profiles and endpoints.

It stands on boto3. s3fs reads no faster, takes five times as long to start in each worker, and pins botocore.
Arrow's client makes two requests for each object.

The keys are looked for once, and handed to the workers, where temporary ones renew themselves. Looking can be slow:
it may run a `credential_process`, call STS, or wait for a metadata server that is not there.
"""

from __future__ import annotations

import os
import posixpath
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.context import get_spawning_popen
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import psutil

from suite.system import redact
from suite.values.errors import InputError

if TYPE_CHECKING:
    from boto3 import Session
    from botocore.client import BaseClient
    from botocore.credentials import Credentials, ReadOnlyCredentials
    from smart_open.s3 import Reader


SCHEME = "s3://"
_REFUSALS = ("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "403")

Exported = dict[str, str | None]  # keys, as botocore's `refresh_using` gives them; empty for none

_clients: dict[bool, BaseClient] = {}  # by whether they are patient
_lock = threading.Lock()
_from_parent: Exported | None = None  # in a spawned worker


class Entry(NamedTuple):
    """This describes an object or a prefix, as `os.DirEntry` does a file or a folder."""

    path: str
    size: int | None = None  # None for a prefix
    stamp: int = 0

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def is_dir(self) -> bool:
        return self.size is None


def is_remote(location: object) -> bool:
    return isinstance(location, str) and location.startswith(SCHEME)


def checked_url(url: str) -> str:
    if not is_remote(url):
        raise InputError(f"{url.partition('://')[0]}:// is not supported. Give a folder or s3://bucket/prefix.")
    bucket = _address(url).bucket
    if not bucket or ":" in bucket or "@" in bucket:
        raise InputError(
            "Write s3://bucket/prefix. Keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "and a server of your own in AWS_ENDPOINT_URL."
        )
    return normalised(url)


def reachable_url(url: str) -> str:
    """Check the URL that the user gave, and that its bucket answers."""
    url = checked_url(url)
    probe(url)
    return url


def probe(url: str) -> None:
    """Raise within seconds, with the cause, unless the bucket answers to these keys."""
    from botocore.exceptions import ClientError

    with explained(url):
        try:
            _has_objects(url, patient=False)
        except ClientError:  # the server is there, and may only be busy
            _has_objects(url)


def is_prefix(url: str) -> bool:
    with explained(url):
        return not _address(url).key or _has_objects(url)


def _has_objects(url: str, patient: bool = True) -> bool:
    """Ask with the closing slash, as keys may be allowed to list `photos/` and not `photos`."""
    address = _address(url)
    found = _client(patient).list_objects_v2(Bucket=address.bucket, Prefix=address.prefix, MaxKeys=1)
    return bool(found.get("Contents"))


@contextmanager
def explained(url: str) -> Iterator[None]:
    """Turn the errors of requests for this URL into messages with a cause and a remedy."""
    from botocore import exceptions

    try:
        try:
            yield
        except OSError as error:  # smart_open wraps the server's refusal in one
            raise getattr(error, "backend_error", error) from None
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code", "")
        if code == "NoSuchBucket":
            raise InputError(f"The bucket of {url} does not exist. Create it, or check its name.") from None
        if code not in _REFUSALS:
            remedy = "Check the server and AWS_ENDPOINT_URL"
        elif find() is None:
            remedy = "No keys were found, so it was tried as public. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        else:
            remedy = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do"
        raise InputError(f"S3 refused the request for {url} ({code}). {remedy}.") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError):
        server = redact.redact(endpoint())
        raise InputError(f"The S3 server at {server} does not answer. Check it and AWS_ENDPOINT_URL.") from None
    except exceptions.BotoCoreError as error:
        cause = redact.redact(str(error).splitlines()[0])
        raise InputError(f"Cannot use {url} ({cause}). Check its name, and the AWS keys or AWS_PROFILE.") from None


def scandir(url: str) -> Iterator[Entry]:
    bucket, prefix = _address(url).bucket, _address(url).prefix
    with explained(url):
        for page in _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
            for folder in page.get("CommonPrefixes", []):
                if folder["Prefix"] != f"{prefix}/":
                    yield Entry(f"{SCHEME}{bucket}/{folder['Prefix'][:-1]}")
            for file in page.get("Contents", []):
                if file["Key"] != prefix:  # consoles mark a folder with an empty object
                    yield Entry(f"{SCHEME}{bucket}/{file['Key']}", file["Size"], int(file["LastModified"].timestamp()))


def size(url: str) -> int | None:
    """Return the object's bytes, or None if there is no such object."""
    bucket, key = _address(url)
    with explained(url):
        found = _client().list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
    return next((file["Size"] for file in found.get("Contents", []) if file["Key"] == key), None)


def size_under(url: str) -> int:
    bucket, key = _address(url)
    with explained(url):
        pages = _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{key}/")
        return sum(file["Size"] for page in pages for file in page.get("Contents", []))


def opened(url: str) -> Reader:
    """Open a seekable file. boto3 repeats a request that fails, and smart_open goes on with a body that breaks off."""
    from smart_open import s3

    return s3.Reader(*_address(url), client=_client(), defer_seek=True)


def read(url: str) -> bytes:
    from botocore.exceptions import ConnectionClosedError

    try:
        with opened(url) as file:
            return file.read()
    except OSError as error:  # callers would take that for a damaged file
        raise getattr(error, "backend_error", None) or ConnectionClosedError(endpoint_url=endpoint()) from None


def download(url: str, file: str) -> None:
    _client().download_file(*_address(url), file)


def put(url: str, content: bytes) -> None:
    bucket, key = _address(url)
    _client().put_object(Bucket=bucket, Key=key, Body=content)


def upload(file: str, url: str) -> None:
    with open(file, "rb") as content:  # unlike upload_file, this leaves the server's refusal as it is
        _client().upload_fileobj(content, *_address(url))


def endpoint() -> str:
    return _client().meta.endpoint_url


def host() -> str:
    return urlsplit(endpoint()).hostname or ""


def prepare_for_workers() -> None:
    """Find or renew the keys and import the client, so that the workers that start next need not each do so."""
    from botocore.exceptions import BotoCoreError, ClientError

    _session()
    with suppress(BotoCoreError, ClientError):  # the epoch may need no request, and one that does will say why
        current()


def credentials() -> dict[str, str]:
    """Return the current keys and the endpoint for Deep Lake and Hub, which do not look where boto3 does."""
    keys = current()
    if keys is None:
        raise InputError("This library reads S3 only with keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    found = {
        "aws_access_key_id": keys.access_key,
        "aws_secret_access_key": keys.secret_key,
        "aws_session_token": keys.token,
        "aws_region": _session().region_name or "us-east-1",
        "endpoint_url": None if host().endswith(".amazonaws.com") else endpoint(),
    }
    return {name: value for name, value in found.items() if value}


def received_bytes() -> int:
    """Read the machine's counters on the server's side: libraries fetch in native code, and count nothing."""
    on_loopback = host() in ("localhost", "::1") or host().startswith("127.")
    cards = psutil.net_io_counters(pernic=True, nowrap=False)
    return sum(card.bytes_recv for name, card in cards.items() if (name in ("lo", "lo0")) == on_loopback)


class _Address(NamedTuple):
    bucket: str
    key: str

    @property
    def prefix(self) -> str:
        return f"{self.key}/" if self.key else ""


def _address(url: str) -> _Address:
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    if {".", ".."} & set(key.split("/")):  # S3 would look for the dots in the key
        key = posixpath.normpath(f"/{key}").lstrip("/")
    return _Address(bucket, key)


def normalised(url: str) -> str:
    """Resolve ./ and ../, and drop a closing slash."""
    return f"{SCHEME}{'/'.join(_address(url))}".rstrip("/")


@cache
def _session() -> Session:
    import boto3
    import botocore.session
    import smart_open.s3  # noqa: F401 (now, so that no forked worker pays for it)

    session = botocore.session.Session()
    session.register_component("credential_provider", SimpleNamespace(load_credentials=find))
    return boto3.Session(botocore_session=session)


def _client(patient: bool = True) -> BaseClient:
    """Return this process's client. Unless it is `patient`, it gives up within seconds."""
    with _lock:  # a session is not safe in threads; its clients are
        if patient not in _clients:
            from botocore import UNSIGNED
            from botocore.config import Config

            hurried = {"connect_timeout": 3, "read_timeout": 4, "retries": {"total_max_attempts": 2}}
            config = Config(max_pool_connections=256, **({} if patient else hurried))
            if current() is None:  # a public bucket needs none
                config = config.merge(Config(signature_version=UNSIGNED))
            _clients[patient] = _session().client("s3", config=config)
        return _clients[patient]


def _forget_clients() -> None:
    """Drop the clients in a forked worker, which must not use its parent's connections."""
    global _clients, _lock
    _clients, _lock = {}, threading.Lock()


os.register_at_fork(after_in_child=_forget_clients)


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
