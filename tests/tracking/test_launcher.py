from suite.tracking import client
from suite.values.options import Options


def test_a_password_that_the_launcher_has_logged_is_pointed_out(monkeypatch):
    monkeypatch.setenv("MLFLOW_RUN_ID", "launched")
    urls = ("postgresql://me:hunter2@host/db", "postgresql://me@host:5432/db")
    assert [len(client.logged_secrets(Options(study_storage=url))) for url in urls] == [1, 0]
