"""A supervised script leaves the user's files as they were, and no process. Few of these scripts need PyTorch."""

import os
import random
import re
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from suite.script.files import seccomp, session
from suite.system import cache
from suite.values.errors import InputError, JobError

from helpers import alive

ACTOR = Path(__file__).with_name("actor.py")
TRAINED = "days of training"
TRAINS = "write(os.environ['SUITE_STUDY_FOLDER'] + '/training', '')"  # as the first backward pass does
MOUNT = 'mount -t tmpfs -o size=2m none "$SUITE_CACHE_DIR" && exec "$@"'
ON_A_SMALL_DISK = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]
SUITE = """
import sys, time
from suite.script.files.session import supervised
with supervised(["python", "-c", sys.argv[1]], print, "--accept" in sys.argv) as script, script.run() as process:
    while process.poll() is None: time.sleep(0.01)
    print(script.output())
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Actor:
    def __init__(self, orders, output):
        self._orders, self._output, self._count = orders, output, 0

    def send(self, *lines):
        for line in lines:
            print(os.path.basename(self._orders.name), line)  # for the report of a failure
            print(line, file=self._orders, flush=True)
        self._count += len(lines)

    def does(self, *lines):
        self.send(*lines)
        wait_until(lambda: self._output.read_text().count("done") == self._count)


class Project:
    def __init__(self, root):
        self.root, self.said = root, []

    def has(self, *names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(TRAINED)

    def say(self, text, style=None):
        self.said.append(text)

    def _pipe(self, name):
        (self.root / name).unlink(missing_ok=True)
        os.mkfifo(self.root / name)
        return self.root / name

    def supervised(self, **options):
        return session.supervised(["python", str(ACTOR), str(self._pipe("script"))], self.say, **options)

    @contextmanager
    def running(self, script, logs=()):
        with script.run() as process, open(self.root / "script", "w") as orders:
            process.logs.extend(logs)
            yield Actor(orders, script.folder / "output")

    @contextmanager
    def script(self):
        with self.supervised() as script, self.running(script) as actor:
            yield actor

    @contextmanager
    def bystander(self):
        command = [sys.executable, ACTOR, self._pipe("bystander")]
        with open(self.root / "output", "w") as output, subprocess.Popen(command, stdout=output):  # noqa: SIM117
            with open(self.root / "bystander", "w") as orders:
                yield Actor(orders, self.root / "output")

    def line_with(self, start):
        return next(text for text in self.said if text.startswith(start))

    def kept(self, kind, name):
        (study,) = cache.folder("kept").iterdir()
        return (study / kind / os.path.abspath(name).lstrip("/")).read_text()


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path / "work")
    return Project(tmp_path.resolve())


def contents():
    def described(path):
        if path.is_symlink():
            return "link", os.readlink(path)
        if path.is_file():
            return "file", path.read_text(), path.stat().st_mode, path.stat().st_mtime_ns
        return "folder", path.stat().st_mode

    paths = [Path(parent, name) for parent, folders, files in os.walk(".") for name in folders + files]
    return {path: described(path) for path in paths}


NAMES = ["a", "b", "twin", "link", "runs", "runs/c", "runs/deep", "runs/deep/d", "empty", "new", "new/e"]
BY_THE_SCRIPT = [
    *("write({0!r}, {2!r})", "write({0!r}, {2!r}, 'a')", "write({0!r}, {2!r}, 'x')", "replace({0!r}, {2!r})"),
    *("write_mapped({0!r})", "write_from_folder({0!r}, {2!r})", "write_in_thread({0!r}, {2!r})"),
    *("hold({0!r})", "write_held({2!r})", "close_held()", "os.truncate({0!r}, 2)"),
    *("os.remove({0!r})", "os.mkdir({0!r})", "os.rmdir({0!r})", "shutil.rmtree({0!r})", "shutil.copy2({0!r}, {1!r})"),
    *("os.replace({0!r}, {1!r})", "exchange({0!r}, {1!r})", "os.link({0!r}, {1!r})"),
    *("os.symlink(os.path.abspath({0!r}), {1!r})", "os.chmod({0!r}, 0o700)", "os.utime({0!r}, (1, 1))"),
    *("shell('echo {2} > {0}')", "shell('rm -r {0}')", "shell('mv {0} {1}')", "shell('sed -i s/a/{2}/ {0}')"),
]
BY_A_BYSTANDER = ["write({0!r}, {2!r})", "write({0!r}, {2!r}, 'a')", "replace({0!r}, {2!r})", "os.remove({0!r})"]


def drawn(draws, actions):
    return draws.choice(actions).format(*draws.sample(NAMES, 2), f"text{draws.randrange(10**6)}")


def play(draws, actor, bystander):
    """Gives the versions that the bystander has made of each path, and whether it changed a file with hard links."""
    theirs, met_hard_links = {}, False
    for _ in range(draws.randrange(25)):
        if draws.random() < 0.75:
            actor.does(drawn(draws, BY_THE_SCRIPT))
            continue
        before = contents()
        linked = {path for path, content in before.items() if content[0] == "file" and path.stat().st_nlink > 1}
        bystander.does(drawn(draws, BY_A_BYSTANDER))
        actor.does("pass")
        after = contents()
        for path in before | after:
            if before.get(path) != after.get(path):
                theirs.setdefault(path, []).extend([before.get(path), after.get(path)])
                met_hard_links |= path in linked
    return theirs, met_hard_links


@pytest.mark.parametrize("seed", range(int(os.environ.get("SUITE_EXAMPLES", 2)) * 12))
def test_the_scripts_changes_are_undone_and_a_bystanders_stay_whoever_is_killed(project, seed):
    draws = random.Random(seed)
    for name in ("a", "b", "runs/c", "runs/deep/d"):
        project.has(name)
        Path(name).write_text(f"{TRAINED} in {name}")
    os.mkdir("empty"), os.symlink("runs/c", "link"), os.link("b", "twin")
    expected, victim = contents(), draws.choice(["script", "suite", "supervisor"])
    with project.bystander() as bystander, suppress(JobError, BrokenPipeError), project.supervised() as script:  # noqa: SIM117
        with project.running(script) as actor:
            actor.does(TRAINS)
            theirs, met_hard_links = play(draws, actor, bystander)
            (process,) = psutil.Process(script.supervisor.pid).children()
            actor.send(*(drawn(draws, BY_THE_SCRIPT) for _ in range(draws.choice([0, 20]))))
            time.sleep(draws.uniform(0, 0.02))
            {"script": process.kill, "suite": script._connection.close, "supervisor": script.supervisor.kill}[victim]()
    assert not alive([process]) and not list(cache.folder("scripts").iterdir())
    now, kept = contents(), [file.read_text() for file in cache.files(cache.folder("kept"))]
    for path, versions in theirs.items():
        # A file that it makes where the script has removed one, and removes again, leaves no trace.
        if not (versions[-1] is None and None in versions[::2] and now.get(path) == expected.get(path)):
            expected[path] = versions[-1]
    expected = {path: content for path, content in expected.items() if content}
    folders = {parent for path in expected for parent in path.parents}
    conflicts = {path for path in folders & expected.keys() if expected[path][0] != "folder"}
    for path in expected.keys() | now.keys():
        wanted, found = expected.get(path), now.get(path)
        if conflicts & {path, *path.parents}:  # one has made a file where the other needs a folder
            assert not wanted or wanted[0] != "file" or wanted[1] in [*kept, found and found[1]], path
        elif met_hard_links and wanted and wanted[0] == "file":  # either version may be there, under each name
            texts = [*kept, *(content[1] for content in now.values() if content[0] == "file")]
            assert found and (path not in theirs or any(text.startswith(wanted[1]) for text in texts)), path
        elif wanted or path not in folders:
            assert found == wanted, path


def test_the_numbers_of_calls_are_the_kernels():
    headers = {"x86_64": "x86_64-linux-gnu/asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}
    for machine, header in headers.items():
        if not Path("/usr/include", header).exists():
            pytest.skip("needs the kernel's headers")
        column, _, own_number = seccomp.MACHINES[machine]
        numbers = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", Path("/usr/include", header).read_text()))
        numbers.setdefault("fchmodat2", "452")  # from Linux 6.6
        assert {name: str(row[column]) for name, row in seccomp.CALLS.items()} == {
            name: numbers.get(name, "None") for name in seccomp.CALLS
        }
        assert numbers["seccomp"] == str(own_number)


@pytest.mark.parametrize("machine", seccomp.MACHINES)
def test_on_each_machine_the_filter_stops_writes_and_no_reads(machine):
    column, architecture, _ = seccomp.MACHINES[machine]

    def verdict(number, flags=0, architecture=architecture):
        code, data, line, value = seccomp.program(machine), {0: number, 4: architecture, 32: flags}, 0, 0
        while (instruction := code[line])[0] != 0x06:
            operation, if_true, if_false, operand = instruction
            if operation == 0x20:
                value = data.get(operand, 0)
            line += 1 + (if_true if (value == operand if operation == 0x15 else value & operand) else if_false)
        return {0x7FFF: "allow", 0x7FC0: "notify", 0x0005: "fail"}[instruction[3] >> 16]

    openat, unlinkat, io_uring = (seccomp.CALLS[name][column] for name in ("openat", "unlinkat", "io_uring_setup"))
    assert [verdict(openat, os.O_CLOEXEC), verdict(openat, os.O_RDWR), verdict(1)] == ["allow", "notify", "allow"]
    assert [verdict(unlinkat), verdict(io_uring), verdict(1, architecture=3)] == ["notify", "fail", "fail"]


def test_calls_that_python_does_not_make_are_seen(project):
    project.has("a", "b", "c", "d")
    before = contents()
    with project.script() as actor:
        actor.does(
            "libc.creat(b'a', 0o600)",
            "libc.syscall(437, -100, b'b', (ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_TRUNC), 24)",
            "write(f'/dev/fd/{os.open(\"c\", os.O_RDONLY)}', '')",
            "os.fchmod(os.open('d', os.O_RDONLY), 0o400)",
            "assert libc.syscall(425, 1, bytes(120)) == -1",  # io_uring
        )
        assert all(before[path] != content for path, content in contents().items())
    assert contents() == before


def test_a_displaced_version_is_kept_in_private_and_its_place_is_told(project):
    project.has(".env", "old.pt")
    os.link(".env", project.root / "hard-link")
    with project.supervised() as script:
        for _ in range(2):
            with project.running(script) as actor:
                actor.does(TRAINS, "write('.env', ', and more', 'a')", "os.remove('old.pt')", "write('new.pt', '')")
            assert Path(".env").read_text() == Path("old.pt").read_text() == TRAINED
            assert [stat.S_IMODE(file.stat().st_mode) for file in script.folder.glob("*.copy")] == [0o600]
    assert (project.root / "hard-link").read_text() == TRAINED
    assert project.kept("displaced", ".env") == project.kept("displaced", ".env.2") == f"{TRAINED}, and more"
    assert ".env" in project.line_with("Put back") and "/kept/" in project.line_with("Put back")
    assert "old.pt" in project.line_with("Removed") and "new.pt" in project.line_with("New from the script, ")
    assert not [path for path in cache.folder("kept").rglob("*") if path.stat().st_mode & 0o077]


def test_what_the_real_training_writes_is_left_to_it_and_named(project):
    project.has("train.log", "best.pt", "model.py")
    with project.bystander() as bystander, project.script() as actor:
        bystander.does("hold('train.log')")
        actor.does("write('train.log', ', step 1', 'a')", "write('best.pt', 'step 1')")
        bystander.does("write('best.pt', 'epoch 91')", "write('model.py', 'edited')")
    assert [Path(name).read_text() for name in ("best.pt", "model.py")] == ["epoch 91", "edited"]
    assert Path("train.log").read_text() == f"{TRAINED}, step 1"
    assert project.kept("earlier", "train.log") == project.kept("earlier", "best.pt") == TRAINED
    assert "best.pt, train.log" in project.line_with("Changed by the script, but left")
    assert "model.py" not in "".join(project.said)


def test_a_download_stays_and_a_new_checkpoint_is_gone_before_the_next_start(project):
    with project.supervised() as script:
        with project.running(script, logs=["logs"]) as actor:
            actor.does("replace('data.bin', '')", "os.makedirs('logs/0')", "write('logs/0/hparams.yaml', '')")
            actor.does("hold('train.log')", TRAINS, "os.mkdir('out')", "shell('echo 10 steps > out/last.pt')")
        assert sorted(os.listdir()) == ["data.bin", "out", "train.log"]  # for the trials
        with project.running(script):
            assert os.listdir() == ["data.bin"]
    assert "data.bin" in project.line_with("New from the script's start-up")
    assert project.kept("new", "out/last.pt") == "10 steps\n"


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_a_database_is_put_back_without_the_scripts_journal(project, journal):
    with closing(sqlite3.connect("trials.db")) as database:
        database.executescript(f"pragma journal_mode={journal}; create table t(loss); insert into t values (1);")
    with project.supervised() as script:
        with project.running(script) as actor:
            connect = "import sqlite3; db = sqlite3.connect('trials.db'); held.append(db)"
            actor.does(f"{connect}; db.executescript('delete from t; begin; insert into t values (2)')")
            assert len(os.listdir()) > 1
        assert os.listdir() == ["trials.db"]
    with closing(sqlite3.connect("trials.db")) as database:
        assert database.execute("select loss from t").fetchall() == [(1,)]


@pytest.mark.parametrize("writes", [False, True])
def test_a_database_that_another_program_has_open_is_put_back_unless_that_writes_too(project, writes):
    connect = "import sqlite3; held.append(sqlite3.connect('runs.db'))"
    with project.bystander() as bystander:
        bystander.does(connect, "held[0].executescript('create table t(who)')")
        with project.script() as actor:
            actor.does(connect, "held[0].executescript('insert into t values (1)')")
            bystander.does(f"held[0].executescript({'insert into t values (2)' if writes else 'select * from t'!r})")
    with closing(sqlite3.connect("runs.db")) as database:
        assert database.execute("select who from t").fetchall() == ([(1,), (2,)] if writes else [])
    assert "runs.db" in project.line_with("Changed by the script, but left" if writes else "Put back")


def test_a_daemon_that_hides_from_its_parent_is_ended(project):
    with project.script() as actor:
        actor.does("shell('env -i setsid sleep 100 & echo $! > pid')")
        daemon = psutil.Process(int(Path("pid").read_text()))
    assert not alive([daemon])


def suite_with(source, *arguments, prefix=()):
    command = [*prefix, sys.executable, "-c", SUITE, source, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def started_suite():
    suite = suite_with("import os; os.system('echo $PPID > last.pt; sleep 100')")
    wait_until(lambda: Path("last.pt").read_text().strip().isdigit())
    return suite, psutil.Process(int(Path("last.pt").read_text()))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_when_the_suite_is_killed_the_script_ends_and_files_are_put_back(project, number):
    project.has("last.pt")
    suite, script = started_suite()
    suite.send_signal(number)
    assert "Put back as they were: last.pt" in suite.communicate(timeout=120)[0]  # the supervisor holds that pipe too
    assert not alive([script]) and Path("last.pt").read_text() == TRAINED


@pytest.mark.parametrize("later_work", [None, "trained since"])
def test_when_the_supervisor_is_killed_too_the_next_study_puts_back_all_but_later_work(project, later_work):
    project.has("last.pt")
    suite = suite_with(
        "import os, time; print(os.getpid(), file=(log := open('last.pt', 'w')), flush=True); time.sleep(100)"
    )
    wait_until(lambda: Path("last.pt").read_text().strip().isdigit())
    script = psutil.Process(int(Path("last.pt").read_text()))
    supervisor = script.parent()
    supervisor.suspend(), suite.kill(), supervisor.kill()
    suite.communicate(timeout=120)
    wait_until(lambda: not alive([script, supervisor]))
    if later_work:
        (log,) = cache.folder("scripts").glob("*/record-1.jsonl")
        os.utime(log, (time.time() - 60,) * 2)
        Path("last.pt").write_text(later_work)
    session.recover(project.say)
    assert Path("last.pt").read_text() == (later_work or TRAINED)
    assert "last.pt" in project.line_with("Changed by the script, but" if later_work else "Put back")


def test_a_write_whose_original_does_not_fit_does_not_happen(project):
    Path("large.pt").write_bytes(bytes(3_000_000))
    (project.root / "cache").mkdir()
    source = "try: open('large.pt', 'w')\nfinally: open('went-on', 'w')"
    said = suite_with(source, prefix=ON_A_SMALL_DISK).communicate(timeout=120)[0]
    assert re.search("InputError: .*No space left on device.*large.pt.*SUITE_CACHE_DIR", said)
    assert os.listdir() == ["large.pt"] and os.path.getsize("large.pt") == 3_000_000
    said = suite_with(source, "--accept", prefix=ON_A_SMALL_DISK).communicate(timeout=120)[0]
    assert "could NOT be put back: large.pt" in said and os.path.getsize("large.pt") == 0


def test_a_script_that_fills_the_disk_is_undone_all_the_same(project):
    project.has("last.pt")
    (project.root / "cache").mkdir()
    fills = "open(os.environ['SUITE_STUDY_FOLDER'] + '/filler', 'wb', 0).write(bytes(3_000_000))"
    source = f"import os; log = open('last.pt', 'w'); {fills}; log.close()\nwhile True: open('last.pt', 'w').close()"
    assert "No space left" in suite_with(source, prefix=ON_A_SMALL_DISK).communicate(timeout=120)[0]
    assert Path("last.pt").read_text() == TRAINED


def test_a_script_that_sees_other_disks_is_ended_before_it_writes_there(project):
    project.has("real/last.pt")
    os.mkdir("mounted")
    inner = "mount --no-mtab --bind real mounted && echo lost > mounted/last.pt"
    source = f"import os; os.system({f'unshare --map-root-user --mount sh -c {inner!r}'!r})"
    assert "sees other disks" in suite_with(source).communicate(timeout=120)[0]
    assert Path("real/last.pt").read_text() == TRAINED


def test_where_the_kernel_refuses_the_filter_the_script_runs_only_if_that_is_accepted(project):
    """A process can have only one listener, so a study within a study is refused."""
    inner = [sys.executable, "-c", SUITE, "print('it ran')"]
    source = f"import subprocess; subprocess.run({inner}); print('then'); subprocess.run({[*inner, '--accept']})"
    refused, accepted = suite_with(source).communicate(timeout=120)[0].split("then")
    assert re.search("cannot be watched here .*refuses.*add --accept writes", refused) and "it ran\n" not in refused
    assert "none is put back" in accepted and "it ran\n" in accepted


@pytest.mark.parametrize("accepts", [False, True])
def test_trackers_are_switched_off_unless_writes_are_accepted(project, accepts):
    command = ["env", "MLFLOW_TRACKING_URI=http://127.0.0.1:1", "WANDB_MODE=online", "printenv"]
    with session.supervised(command, project.say, accepts) as script:
        with script.run() as process:
            wait_until(lambda: process.poll() is not None)
        seen = dict(line.partition("=")[::2] for line in script.output().splitlines())
    expected = ("online", "http") if accepts else ("disabled", "sqlite")
    assert (seen["WANDB_MODE"], seen["MLFLOW_TRACKING_URI"].partition(":")[0]) == expected


@pytest.mark.parametrize(
    ("flags", "named"), [("-I", "-I"), ("-uE", "-E"), ("-X dev -S", "-S"), ("-Wignore::ImportWarning -m x -I", None)]
)
def test_a_flag_that_shuts_us_out_is_named_before_the_script_runs(project, flags, named):
    with ExitStack() as stack:
        if named:
            stack.enter_context(pytest.raises(InputError, match=f"Under python {named}, "))
        stack.enter_context(session.supervised(["python", *flags.split(), "train.py"], project.say))


def test_a_command_that_cannot_start_gets_one_message(project):
    Path("notes.txt").write_text("no program")
    Path("notes.txt").chmod(0o755)
    with (
        pytest.raises(InputError, match="Cannot run .*notes.txt"),
        session.supervised(["./notes.txt"], print) as script,
        script.run(),
    ):
        pass


@pytest.mark.full
def test_native_writers_change_nothing(project):
    project.has("a.pt", "b.pt", "c.pt2", "d.safetensors", "e.h5", "f.parquet", "g.npy")
    before = contents()
    with project.script() as actor:
        actor.does(
            "import torch, h5py, numpy, pandas, safetensors.torch; model, x = torch.nn.Linear(1, 1), torch.ones(1); "
            "torch.save(1, 'a.pt'); torch.jit.trace(model, x).save('b.pt'); "
            "torch.export.save(torch.export.export(model, (x,)), 'c.pt2'); "
            "safetensors.torch.save_file(model.state_dict(), 'd.safetensors'); h5py.File('e.h5', 'w').close(); "
            "pandas.DataFrame({'a': [1]}).to_parquet('f.parquet'); numpy.memmap('g.npy', mode='r+')[:] = 0"
        )
        assert all(path.read_bytes() != TRAINED.encode() for path in before)
    assert contents() == before
