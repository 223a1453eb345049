"""Objects on S3, with the usual AWS variables, profiles and endpoints."""

import io
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil

from suite.system import redact
from suite.values.errors import InputError

SCHEME = "s3://"
_ATTEMPTS = 5
_REFUSALS = ("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "403")


class Entry(NamedTuple):
    """An object or a prefix, as `os.scandir` would describe it."""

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
    bucket = _address(url)["Bucket"]
    if not bucket or ":" in bucket or "@" in bucket:
        raise InputError(
            "Write s3://bucket/prefix. Keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "and a server of your own in AWS_ENDPOINT_URL."
        )
    return url.rstrip("/")


def probe(url: str) -> None:
    """Raises within seconds, with the cause, unless the bucket answers to these keys."""
    with explained(url):
        address = _address(url)
        _client(patient=False).list_objects_v2(Bucket=address["Bucket"], Prefix=address["Key"], MaxKeys=1)


@contextmanager
def explained(url: str) -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code", "")
        if code == "NoSuchBucket":
            raise InputError(f"The bucket of {url} does not exist. Create it, or check its name.") from None
        remedy = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do"
        if _session().get_credentials() is None:
            remedy = "No keys were found, so it was tried as public. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        remedy = remedy if code in _REFUSALS else "Check the server and AWS_ENDPOINT_URL"
        raise InputError(f"S3 refused the request for {url} ({code}). {remedy}.") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError):
        server = redact.redact(endpoint())
        raise InputError(f"The S3 server at {server} does not answer. Check it and AWS_ENDPOINT_URL.") from None
    except exceptions.BotoCoreError as error:
        cause = redact.redact(str(error).splitlines()[0])
        raise InputError(f"Cannot use {url} ({cause}). Check its name, and the AWS keys or AWS_PROFILE.") from None


def scandir(url: str) -> Iterator[Entry]:
    bucket, key = _address(url).values()
    prefix = f"{key}/" if key else ""
    with explained(url):
        for page in _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
            for folder in page.get("CommonPrefixes", []):
                if folder["Prefix"] != f"{prefix}/":
                    yield Entry(f"{SCHEME}{bucket}/{folder['Prefix'][:-1]}")
            for file in page.get("Contents", []):
                if file["Key"] != prefix:  # consoles mark a folder with an empty object
                    yield Entry(f"{SCHEME}{bucket}/{file['Key']}", file["Size"], int(file["LastModified"].timestamp()))


def size(url: str) -> int | None:
    """None if there is no such object."""
    with explained(url):
        found = _client().list_objects_v2(Bucket=_address(url)["Bucket"], Prefix=_address(url)["Key"], MaxKeys=1)
    return next((own["Size"] for own in found.get("Contents", []) if own["Key"] == _address(url)["Key"]), None)


def size_under(url: str) -> int:
    bucket, key = _address(url).values()
    with explained(url):
        pages = _client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{key}/")
        return sum(own["Size"] for page in pages for own in page.get("Contents", []))


class Object(io.RawIOBase):
    """An object as a file. boto3 repeats a request that fails, but not a body that breaks off: this goes on with it."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        self._body: Any = None
        self._size: int | None = None
        self._same_version: dict[str, str] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._size = self._size or _client().head_object(**_address(self._url))["ContentLength"]
            offset += self._size or 0
        elif whence == os.SEEK_CUR:
            offset += self._position
        if offset != self._position:
            self._hang_up()
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read(None)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _read(self, count: int | None) -> bytes:
        from botocore import exceptions

        breaks = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)
        for attempt in range(_ATTEMPTS):
            if self._size is not None and self._position >= self._size:
                break
            self._body = self._body or self._request()
            try:
                data = self._body.read(count)
            except breaks:
                self._hang_up()
                if attempt == _ATTEMPTS - 1:
                    raise
                time.sleep(0.05 * 2**attempt)
            else:
                self._position += len(data)
                return data
        return b""

    def _request(self) -> Any:
        rest = {"Range": f"bytes={self._position}-"} if self._position else {}
        answer = _client().get_object(**_address(self._url), **rest, **self._same_version)
        self._size, self._same_version = self._position + answer["ContentLength"], {"IfMatch": answer["ETag"]}
        return answer["Body"]

    def _hang_up(self) -> None:
        if self._body:
            self._body.close()
        self._body = None


def download(url: str, file: str) -> None:
    _client().download_file(**_address(url), Filename=file)


def put(url: str, content: bytes) -> None:
    _client().put_object(**_address(url), Body=content)


def upload(file: str, url: str) -> None:
    with open(file, "rb") as content:  # unlike upload_file, this leaves the server's refusal as it is
        _client().upload_fileobj(content, **_address(url))


def endpoint() -> str:
    return _client().meta.endpoint_url


def host() -> str:
    return urlsplit(endpoint()).hostname or ""


def credentials() -> dict[str, str]:
    """For Deep Lake and Hub, which do not look for all of them where boto3 does."""
    if _session().get_credentials() is None:
        raise InputError("This library reads S3 only with keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    keys = _session().get_credentials().get_frozen_credentials()
    found = {
        "aws_access_key_id": keys.access_key,
        "aws_secret_access_key": keys.secret_key,
        "aws_session_token": keys.token,
        "aws_region": _session().region_name or "us-east-1",
        "endpoint_url": None if host().endswith(".amazonaws.com") else endpoint(),
    }
    return {name: value for name, value in found.items() if value}


def received_bytes() -> int:
    """By the machine, on the side where the server is: libraries fetch in native code, and count nothing."""
    on_loopback = host() in ("localhost", "::1") or host().startswith("127.")
    cards = psutil.net_io_counters(pernic=True, nowrap=False)
    return sum(card.bytes_recv for name, card in cards.items() if (name in ("lo", "lo0")) == on_loopback)


def _address(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    return {"Bucket": bucket, "Key": key}


@cache
def _session() -> Any:
    import boto3

    session = boto3.Session()
    if keys := session.get_credentials():
        redact.known.update(filter(None, keys.get_frozen_credentials()[:3]))
    return session


def _client(patient: bool = True) -> Any:
    with _lock:  # a session is not safe in threads; its clients are
        if patient not in _clients:
            from botocore import UNSIGNED
            from botocore.config import Config

            hurried = {"connect_timeout": 3, "read_timeout": 4, "retries": {"total_max_attempts": 1}}
            config = Config(max_pool_connections=256, **({} if patient else hurried))
            if _session().get_credentials() is None:  # a public bucket needs none
                config = config.merge(Config(signature_version=UNSIGNED))
            _clients[patient] = _session().client("s3", config=config)
        return _clients[patient]


def _forget_clients() -> None:
    """A forked worker must not use its parent's connections."""
    global _clients, _lock
    _clients, _lock = {}, threading.Lock()


_clients: dict[bool, Any] = {}
_lock = threading.Lock()
os.register_at_fork(after_in_child=_forget_clients)
