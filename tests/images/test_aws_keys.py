"""Keys are looked for once, and temporary ones renew. The server is a mock on loopback that notes who signed."""

import json
import multiprocessing
import os
import pickle
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.credentials import CredentialResolver, RefreshableCredentials

from suite.catalog.tasks import RECIPES, TASKS
from suite.commands.data import open_source
from suite.images.datamodule import plain_loader
from suite.images.dataset.manifest import select
from suite.images.dataset.store import Location
from suite.images.feed import ImageFeed
from suite.system import files, remote
from suite.system.redact import redact
from suite.trial.process import TrainingProcess

import generate

URL, CONTENT = "s3://bucket/key", generate.encoded(generate.picture(0))


class Handler(BaseHTTPRequestHandler):
    """Serves the same image for every key."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        signer = re.search(r"Credential=(\w+)", self.headers.get("Authorization", ""))
        self.server.signers.append(signer and signer[1])
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.send_header("ETag", '"1"')
        self.end_headers()
        breaks_off = self.server.breaks_off and len(self.server.signers) % 3
        self.wfile.write(CONTENT[start : start + 200] if breaks_off else CONTENT[start:])


def forget_keys():
    remote.find.cache_clear()
    remote._session.cache_clear()
    remote._forget_clients()


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.signers, server.breaks_off = [], False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        monkeypatch.setenv("BOTO_CONFIG", os.devnull)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        forget_keys()
        yield server
        forget_keys()
        server.shutdown()


class Issuer:
    """A `credential_process` that gives the keys last issued, and counts its runs."""

    def __init__(self, folder):
        self._keys, self._runs = folder / "keys.json", folder / "runs"
        self._runs.touch()
        command = f"sh -c 'echo >> {self._runs}; cat {self._keys}'"
        (folder / "config").write_text(f"[default]\ncredential_process = {command}\n")

    def issue(self, name, hours=None):
        keys = {"Version": 1, "AccessKeyId": name, "SecretAccessKey": f"secret-of-{name}"}
        if hours:
            keys["Expiration"] = (datetime.now(UTC) + timedelta(hours=hours)).isoformat()
        self._keys.write_text(json.dumps(keys))

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.fixture
def issuer(server, tmp_path):
    return Issuer(tmp_path)


def let_two_hours_pass(monkeypatch):
    monkeypatch.setattr(RefreshableCredentials, "_advisory_refresh_timeout", 2 * 3600)


def feed_from_s3(folder):
    manifest = select(open_source(generate.class_folders(folder / "data", 4)).train)
    settings = {"num_workers": 2, "batch_size": 2, "persistent_workers": False}
    location = Location("s3://bucket/copies", folder, "files")
    return ImageFeed(manifest, location, TASKS[0], RECIPES["eval"], settings, TrainingProcess.find(), 0, False)


def read_epoch(feed):
    feed.begin_epoch(0)
    assert sum(batch.size for batch in plain_loader(feed)) == 4


@pytest.mark.full
def test_keys_are_found_once_and_renewed_once_for_all_workers(server, issuer, tmp_path, monkeypatch):
    issuer.issue("FIRST", hours=1)
    feed = feed_from_s3(tmp_path)
    read_epoch(feed)
    read_epoch(feed)
    assert (issuer.runs, server.signers) == (1, ["FIRST"] * 8)
    issuer.issue("SECOND", hours=10)
    let_two_hours_pass(monkeypatch)
    read_epoch(feed)
    assert (issuer.runs, server.signers[8:]) == (2, ["SECOND"] * 4)
    assert "secret-of" not in redact("secret-of-FIRST secret-of-SECOND")


def test_a_search_that_finds_no_keys_is_not_repeated_by_workers(server, tmp_path, monkeypatch):
    def search(resolver):
        with open(tmp_path / "searches", "a") as log:
            log.write("!")

    monkeypatch.setattr(CredentialResolver, "load_credentials", search)
    read_epoch(feed_from_s3(tmp_path))
    assert ((tmp_path / "searches").read_text(), server.signers) == ("!", [None] * 4)


def test_a_client_that_is_in_use_takes_up_renewed_keys(server, issuer, monkeypatch):
    issuer.issue("FIRST", hours=1)
    files.read(URL)
    issuer.issue("SECOND", hours=10)
    let_two_hours_pass(monkeypatch)
    files.read(URL)
    assert server.signers == ["FIRST", "SECOND"] and remote.credentials()["aws_access_key_id"] == "SECOND"


READ_TWICE = f"""
from botocore.credentials import RefreshableCredentials
from suite.system import files
files.read({URL!r})
RefreshableCredentials._advisory_refresh_timeout = 2 * 3600
files.read({URL!r})
"""


@pytest.mark.parametrize(("hours", "runs", "signers"), [(None, 1, ["FIRST", "FIRST"]), (1, 2, ["FIRST", "SECOND"])])
def test_a_spawned_worker_starts_with_its_parents_keys_and_renews_them(server, issuer, hours, runs, signers):
    issuer.issue("FIRST", hours)
    remote.prepare_for_workers()
    issuer.issue("SECOND", hours=10)
    arguments = (READ_TWICE, {"keys": remote.ForWorkers()})
    worker = multiprocessing.get_context("spawn").Process(target=exec, args=arguments)
    worker.start()
    worker.join()
    assert (worker.exitcode, issuer.runs, server.signers) == (0, runs, signers)


def test_no_other_pickle_holds_the_keys(issuer):
    issuer.issue("FIRST", hours=1)
    remote.prepare_for_workers()
    assert b"FIRST" not in pickle.dumps(remote.ForWorkers())


@pytest.mark.full  # smart_open pauses before it goes on
def test_a_public_object_is_read_without_keys_although_its_body_breaks_off(server):
    server.breaks_off = True
    assert files.read(URL) == CONTENT
    with files.opened(URL) as file:
        assert b"".join(iter(lambda: file.read(100), b"")) == CONTENT
    assert len(server.signers) >= 6 and set(server.signers) == {None}
