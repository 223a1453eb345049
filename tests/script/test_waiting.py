"""What `suite run` says of the time that training has waited, on a simulated clock, and what it logs."""

import sys
import threading
from types import SimpleNamespace

import pytest

from suite.script.inside import their_run
from suite.script.inside.their_run import TheirRun
from suite.script.inside.waiting import Meter


class Training:
    def __init__(self):
        self.now, self.logged = 0.0, []
        self.meter = Meter(lambda *epoch: self.logged.append(epoch), lambda: self.now)

    def takes(self, seconds):
        self.now += seconds

    def epoch(self, wait, step, batches=10, start=0.0, validates_after=None):
        self.meter.begin_pass(lambda: self.takes(start))
        for batch in range(batches):
            self.meter.batch(lambda: self.takes(wait))
            self.takes(step)
            if batch == validates_after:
                self.meter.interrupt()
                self.takes(100)


def test_each_epoch_has_its_share_without_validation_and_checkpoints():
    training = Training()
    training.epoch(wait=2, step=1, start=10, validates_after=4)
    training.takes(500)
    training.epoch(wait=0.25, step=1)
    training.meter.end_epoch()
    assert training.logged == [(0, 0.75), (1, 0.2)]
    assert training.meter.summary(0.8) == (
        "training waited for batches 62% of the time in 2 epochs (20% after the first), "
        "against 80% for the study's baseline."
    )
    assert training.meter.summary(0.8, 5.0).endswith(" A batch with its step took 1.2 s, against 5.0 s.")


def test_a_new_iterator_for_each_step_is_no_epoch():
    training = Training()
    for _ in range(50):
        training.epoch(wait=1, step=2, batches=1, start=1)
    training.meter.end_epoch()
    assert training.logged == [(0, 0.5)]


def test_the_wait_of_a_thread_that_reads_ahead_is_not_taken_for_the_steps():
    training = Training()
    (thread := threading.Thread(target=training.epoch, args=(1, 1))).start()
    thread.join()
    training.meter.end_epoch()
    assert not training.logged and "not measured" in training.meter.summary(0.5)


def log_two_epochs():
    run = TheirRun()
    run.settings = {"library": "torch", "num_workers": 4}
    for epoch, share in enumerate((0.5, 0.25)):
        run.find()
        run.log_epoch(epoch, share)
    run.finish()


@pytest.mark.full
@pytest.mark.parametrize("owner", ["the script", "lightning"])
def test_the_scripts_run_gets_the_settings_and_each_epochs_share(tmp_path, monkeypatch, owner):
    import mlflow
    from lightning.pytorch.loggers import MLFlowLogger

    monkeypatch.setattr(their_run, "_SECONDS_AT_THE_END", 120)
    address = mlflow.get_tracking_uri()
    if owner == "lightning":
        logger = MLFlowLogger(tracking_uri=address)
        loop = SimpleNamespace(trainer=SimpleNamespace(loggers=[logger]))
        monkeypatch.setattr(their_run.trainers, "running", lambda: loop)
        run_id = logger.run_id
        log_two_epochs()
    else:
        with mlflow.start_run() as run:
            run_id = run.info.run_id
            log_two_epochs()
    client = mlflow.MlflowClient(address)
    assert client.get_run(run_id).data.params == {"loader/library": "torch", "loader/num_workers": "4"}
    shares = client.get_metric_history(run_id, "loader/waiting_share")
    assert sorted((share.step, share.value) for share in shares) == [(0, 0.5), (1, 0.25)]


def test_a_server_that_refuses_or_hangs_does_not_hold_up_the_script(monkeypatch):
    asked, released = threading.Event(), threading.Event()

    class Client:
        def __init__(self, address):
            pass

        def log_param(self, *arguments):
            raise ConnectionError

        def log_metric(self, *arguments, **keywords):
            asked.set()
            released.wait()

    run = SimpleNamespace(info=SimpleNamespace(run_id="theirs"))
    mlflow = SimpleNamespace(active_run=lambda: run, get_tracking_uri=str, MlflowClient=Client)
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    monkeypatch.setattr(their_run, "_SECONDS_AT_THE_END", 0)
    log_two_epochs()
    assert asked.wait(60)
    released.set()
