"""Machines that share a search through a real PostgreSQL, and a real MLflow server."""

import json
import os
from dataclasses import replace

import pytest

from suite.catalog.libraries import LIBRARIES
from suite.commands.data import open_data
from suite.commands.options import parse
from suite.search.fleet import Fleet
from suite.study.libraries import join_fleet
from suite.system.machine import detect_machine
from suite.tracking import client
from suite.tracking.journal import Journal
from suite.values.errors import InputError
from suite.values.trial import Trial

import servers
from helpers import children, run_suite, study

pytestmark = pytest.mark.full
ONE, OTHER = (LIBRARIES["torch"].candidate({"num_workers": workers}) for workers in (1, 2))


@pytest.fixture(scope="module")
def port():
    with servers.postgresql() as port:
        yield port


def url(port, password=servers.PASSWORD):
    return f"postgresql://suite:{password}@127.0.0.1:{port}/postgres"


def test_a_setting_is_measured_by_one_machine_and_known_to_all(port):
    first, second = (Fleet(url(port), "claims", 60) for _ in range(2))
    assert (first.claim(ONE), second.claim(ONE), second.claim(OTHER), second.news()) == (True, False, True, [])
    first.report(Trial(ONE.library, ONE.settings, samples_per_s=5.0))
    assert [(trial.candidate, trial.rate) for trial in second.news()] == [(ONE, 5.0)]
    assert first.news() == second.news() == []


def test_a_dead_machines_claim_lapses(port):
    assert Fleet(url(port), "lapses", 0).claim(ONE) and Fleet(url(port), "lapses", 60).claim(ONE)


def test_a_lost_database_leaves_the_machine_to_search_alone(port):
    with servers.Proxy(("127.0.0.1", port)) as proxy:
        fleet = Fleet(url(proxy.port), "lost", 60)
    assert fleet.claim(ONE) and fleet.news() == []
    assert fleet.error and servers.PASSWORD not in fleet.error


def test_a_wrong_password_is_refused_and_not_shown(port):
    with pytest.raises(InputError, match="authentication failed") as raised:
        Fleet(url(port, "wrong-password"), "refused", 60)
    assert "wrong-password" not in str(raised.value)


def test_unlike_machines_and_unlike_work_are_never_pooled(port, images):
    def name(machine, **options):
        return join_fleet(open_data(parse(data=images, study_storage=url(port), **options), machine), []).name

    here = detect_machine()
    assert name(here) == name(replace(here, hostname="twin", free_memory=1), seed=1, budget="9m")
    unlike = [name(replace(here, **change)) for change in ({"cpu_quota": 99.0}, {"gpus": ("T4",)}, {"cpu_model": "x"})]
    assert len({name(here), name(here, recipe="eval"), name(here, step="5ms"), *unlike}) == 6


@pytest.mark.alone
def test_two_machines_share_a_search_and_a_server_that_comes_and_goes(port, images, tmp_path):
    def searched(result):
        """Each machine tries for itself what an --accept would gain."""
        own = [t["settings"] for t in result["trials"] if t["phase"] == "search"]
        return {json.dumps(s, sort_keys=True) for s in own if s.get("in_order", True) and not s.get("downscale")}

    arguments = ["tune", "--data", images, "--libraries", "torch", "--budget", "30s", "--study-storage", url(port)]
    with servers.mlflow(tmp_path) as server, servers.Proxy(("127.0.0.1", server), latency=600) as proxy:
        uri = f"http://me:{servers.PASSWORD}@127.0.0.1:{proxy.port}"
        environment = os.environ | {"MLFLOW_TRACKING_URI": uri}
        first = study(tmp_path, *arguments, env=environment)
        assert "tracking-pending" in {warning["code"] for warning in first["warnings"]}
        proxy.latency = 0
        second = study(tmp_path, *arguments, env=environment | {"SUITE_CACHE_DIR": str(tmp_path / "other")})
        assert second["fleet"]["trials_received"] == len(searched(first)) > 0
        assert searched(first).isdisjoint(searched(second)) and second["best"]["ci95"]

        run_suite("ui", env=environment)  # uploads what is pending
        mlflow = client.connect(f"http://127.0.0.1:{server}")
        for result, run_id in ((first, Journal.find(first["run_id"]).run_id), (second, second["run_id"])):
            assert (mlflow.get_run(run_id).info.status, len(children(mlflow, run_id, "trial"))) == (
                "FINISHED",
                len(result["trials"]),
            )
    stored = [json.dumps([first, second, Journal.find(first["run_id"]).header]).encode()]
    stored += [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(servers.PASSWORD.encode() in content for content in stored)
