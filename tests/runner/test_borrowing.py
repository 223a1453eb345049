"""A borrowed script leaves the user's files as they were, and no process. These scripts need no PyTorch."""

import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from suite.runner.borrowing import script as borrowing
from suite.runner.borrowing import snapshot
from suite.runner.borrowing.changes import Outcome
from suite.runner.borrowing.ledger import Ledger
from suite.system.originals import Originals
from suite.values.errors import InputError

TRAINED = "days of training"
PRELUDE = "import os, shutil, subprocess, sys, time\nfrom suite.system import protection\nprotection.install()\n"
# What the first backward pass does, a tick of the file system's clock after the start-up.
TRAINS = "time.sleep(0.02); open(os.environ['SUITE_BORROWED'] + '/training', 'w').close()\n"
SUITE = """
import sys, time
from pathlib import Path
from suite.runner.borrowing.script import borrowed
with borrowed(["python", sys.argv[1]], print) as script, script.run(Path(sys.argv[1]).with_name("output")):
    time.sleep(100)
"""


class Project:
    def __init__(self, root):
        self.root, self.folder, self.said = root, root / "work", []
        self.source = root / "scratch" / "train.py"
        self.folder.mkdir()
        self.source.parent.mkdir()

    def has(self, *names):
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(TRAINED)

    def borrowed(self, source, *arguments):
        self.source.write_text(PRELUDE + source)
        return borrowing.borrowed(["python", str(self.source), *map(str, arguments)], self.say)

    def say(self, text, style=None):
        self.said.append(text)

    def run_to_its_end(self, script):
        with script.run(self.source.with_name("output")) as process:
            wait_until(lambda: process.poll() is not None)
            assert process.poll() == 0, self.source.with_name("output").read_text()

    def run(self, source, *arguments):
        with self.borrowed(source, *arguments) as script:
            self.run_to_its_end(script)

    def start_suite(self, source):
        """Gives it, and the script's process once that has run `source`."""
        pid = self.source.with_name("pid")
        self.source.write_text(f"{PRELUDE}{source}\nprint(os.getpid(), file=open({str(pid)!r}, 'w'))\ntime.sleep(100)")
        suite = subprocess.Popen([sys.executable, "-c", SUITE, self.source], stderr=subprocess.PIPE, text=True)
        wait_until(lambda: pid.exists() and pid.read_text())
        return suite, psutil.Process(int(pid.read_text()))

    def line_with(self, start):
        return next(text for text in self.said if text.startswith(start))

    def kept(self, kind, name):
        (study,) = (self.root / "cache" / "kept").iterdir()
        return (study / kind / str(self.folder / name).lstrip("/")).read_text()


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path.resolve())
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(project.folder)
    return project


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def contents(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.read_text(), path.stat().st_mode, path.stat().st_mtime_ns) if path.is_file() else "folder"

    return {path: described(path) for path in folder.rglob("*")}


NAMES = ["a", "b", "link", "runs", "runs/c", "runs/deep", "runs/deep/d", "empty", "new", "new/e"]
IN_PYTHON = [
    "open({0!r}, 'w').write('new')",
    "open({0!r}, 'a').write('more')",
    "os.truncate({0!r}, 2)",
    "os.remove({0!r})",
    "os.replace({0!r}, {1!r})",
    "os.mkdir({0!r})",
    "os.rmdir({0!r})",
    "os.chmod({0!r}, 0o700)",
    "os.symlink(os.path.abspath({0!r}), {1!r})",
    "shutil.rmtree({0!r})",
    "shutil.copyfile({0!r}, {1!r})",
]
IN_A_SHELL = ["os.system('echo new > {0}')", "os.system('rm -r {0}')", "os.system('mv {0} {1}')"]


@pytest.mark.parametrize("is_named", [True, False], ids=["in a folder that it names", "anywhere else"])
def test_whatever_a_script_does_each_file_is_as_it_was(project, is_named):
    rounds, source = [project.root / "elsewhere" / str(seed) for seed in range(60)], ""
    for seed, folder in enumerate(rounds):
        project.has(*(folder / name for name in ("a", "b", "runs/c", "runs/deep/d")))
        (folder / "empty").mkdir()
        (folder / "link").symlink_to("runs/c")
        draws = random.Random(seed)
        source += f"os.chdir({str(folder)!r})\n"
        for action in draws.choices(IN_PYTHON + IN_A_SHELL * is_named, k=10):
            source += f"try: {action.format(*draws.sample(NAMES, 2))}\nexcept OSError: pass\n"
    before = contents(project.root / "elsewhere")
    project.run(source, *[f"--out={project.root / 'elsewhere'}"] * is_named)
    after = contents(project.root / "elsewhere")
    assert {path: after.get(path) for path in before} == before
    assert project.line_with("Put back") and project.line_with("Removed")


def test_a_displaced_version_is_kept_and_its_place_is_told(project):
    project.has("results.csv")
    os.link("results.csv", project.root / "hard-link")
    with project.borrowed("open('results.csv', 'a').write(', and more')") as script:
        for _ in range(2):
            project.run_to_its_end(script)
            assert Path("results.csv").read_text() == TRAINED
    assert (project.root / "hard-link").read_text() == TRAINED
    assert (
        project.kept("displaced", "results.csv") == project.kept("displaced", "results.csv.2") == f"{TRAINED}, and more"
    )
    assert "results.csv" in project.line_with("Put back") and "/cache/kept/" in project.line_with("Put back")
    assert sum("cannot be undone" in text for text in project.said) == 1
    assert not list((project.root / "cache" / "borrowed").iterdir())


def test_what_the_real_training_writes_is_left_to_it(project):
    project.has("train.log", "model.py")
    with open("train.log", "a") as log, project.borrowed("time.sleep(100)") as script:
        with script.run(project.source.with_name("output")):
            print(", epoch 91", end="", file=log, flush=True)
            Path("epoch_91.pt").write_text(TRAINED)
        Path("model.py").write_text("edited during the trials")
    assert Path("train.log").read_text() == f"{TRAINED}, epoch 91" and project.kept("earlier", "train.log") == TRAINED
    assert Path("epoch_91.pt").exists() and "epoch_91.pt" in project.line_with("New, and left")
    assert Path("model.py").read_text() == "edited during the trials" and project.kept("earlier", "model.py") == TRAINED


def test_a_download_stays_and_a_new_checkpoint_is_gone_before_the_next_start(project):
    source = f"""assert not os.path.exists('out')
if not os.path.exists('data.bin'): open('data.bin', 'w').close()
os.makedirs('logs/0', exist_ok=True); open('logs/0/hparams.yaml', 'w').close()
{TRAINS}os.mkdir('out'); os.system('echo 10 steps > out/last.pt')"""
    with project.borrowed(source) as script:
        project.run_to_its_end(script)
        script.discard(["logs/0"])
        project.run_to_its_end(script)
    assert os.listdir() == ["data.bin"] and "data.bin" in project.line_with("New from the script's start-up")
    assert project.kept("new", "out/last.pt") == "10 steps\n"


def test_past_the_limit_a_change_is_named(project, monkeypatch):
    project.has("older", "newer")
    os.utime("older", (0, 0))
    monkeypatch.setattr(snapshot, "COPIED_BYTES", len(TRAINED))
    ledger = Ledger(project.root / "ledger", project.root / "kept", snapshot.Scope([str(project.folder)], []))
    Originals(ledger.folder).copies.mkdir(parents=True)
    assert ledger.begin(is_running=True) == 1
    for name in ("older", "newer"):
        Path(name).write_text("lost")
    ledger.settle()
    assert {Path(path).name: outcome for outcome, path in ledger.changes} == {
        "newer": Outcome.PUT_BACK,
        "older": Outcome.NO_COPY,
    }


def test_a_database_is_put_back_without_the_scripts_write_ahead_log(project):
    with closing(sqlite3.connect("trials.db")) as database:
        database.executescript("pragma journal_mode=wal; create table trials(loss); insert into trials values (1);")
    source = "import sqlite3; db = sqlite3.connect('trials.db'); db.execute('delete from trials'); db.commit()"
    with project.borrowed(f"{source}; print('done'); time.sleep(100)") as script:
        with script.run(output := project.source.with_name("output")):
            wait_until(output.read_text)
        with closing(sqlite3.connect("trials.db")) as database:
            assert database.execute("select loss from trials").fetchall() == [(1,)]


def test_a_daemon_that_hides_from_its_parent_is_ended(project):
    project.run(f"os.system('env -i setsid sleep 100 & echo $! > {project.source}.pid')")
    assert not psutil.pid_exists(int(Path(f"{project.source}.pid").read_text()))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_when_the_suite_is_killed_the_script_ends_and_files_are_put_back(project, number):
    project.has("last.pt")
    suite, script = project.start_suite("os.system('echo 10 steps > last.pt')")
    suite.send_signal(number)
    suite.communicate(timeout=120)  # the keeper holds that pipe too
    assert is_gone(script) and Path("last.pt").read_text() == TRAINED


def test_when_the_keeper_is_killed_too_the_next_study_puts_back_all_but_later_work(project):
    project.has("last.pt", "model.py")
    suite, script = project.start_suite("os.system('echo 10 steps > last.pt')")
    keeper = script.parent()
    keeper.suspend()
    suite.kill()
    keeper.kill()
    suite.communicate(timeout=120)
    wait_until(lambda: is_gone(script) and is_gone(keeper))
    time.sleep(2.1)  # past its last heartbeat
    Path("model.py").write_text("edited since")
    borrowing.recover(project.say)
    assert Path("last.pt").read_text() == TRAINED and Path("model.py").read_text() == "edited since"
    assert "last.pt" in project.line_with("Put back") and "model.py" in project.line_with("Changed while")


def test_a_command_that_cannot_start_gets_one_message(project):
    Path("notes.txt").write_text("no program")
    Path("notes.txt").chmod(0o755)
    with (
        pytest.raises(InputError, match="Cannot run .*notes.txt"),
        borrowing.borrowed(["./notes.txt"], print) as script,
    ):
        project.run_to_its_end(script)


@pytest.mark.full
def test_native_writers_are_seen_outside_the_named_folders_and_mlflow_runs_are_ended(project):
    files = [project.root / "elsewhere" / name for name in ("a.pt", "b.pt", "c.safetensors", "d.h5")]
    project.has(*files)
    project.run(f"""import torch, h5py, mlflow, safetensors.torch
os.chdir({str(project.root / "elsewhere")!r})
model = torch.nn.Linear(1, 1)
model(torch.ones(1)).backward()
torch.save(model.state_dict(), 'a.pt'); torch.save(1, {str(project.folder / "new.pt")!r})
torch.jit.script(model).save('b.pt')
safetensors.torch.save_file(model.state_dict(), 'c.safetensors')
h5py.File('d.h5', 'w').close()
mlflow.set_tracking_uri('sqlite:///{project.folder}/theirs.db'); mlflow.start_run(); os._exit(0)""")
    assert [file.read_text() for file in files] == [TRAINED] * 4 and not Path("new.pt").exists()
    with closing(sqlite3.connect("theirs.db")) as database:
        assert database.execute("select status from runs").fetchall() == [("KILLED",)]
