import fcntl
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from suite.commands.data import open_source
from suite.images.dataset.manifest import select
from suite.runner.runner import Runner
from suite.system import cache, offline
from suite.system.machine import detect_machine
from suite.values.spec import ImageWorkload

import generate
import servers

LONG = ("test_faults.py", "test_offline.py", "test_remote.py")
BEFORE_RELEASE = re.findall("^test_.*", Path(__file__).with_name("before_release.txt").read_text(), re.MULTILINE)

offline.disable_telemetry()
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # it looks up its version on import
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked `full`")
    parser.addoption("--release", action="store_true", help="also run the tests in before_release.txt")


def is_left_out(item, config):
    if item.get_closest_marker("full") and not config.getoption("--all"):
        return True
    return not config.getoption("--release") and any(re.match(name, item.name) for name in BEFORE_RELEASE)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item, config)])
    items[:] = [item for item in items if not is_left_out(item, config)]
    # The longest start first, and those that need the machine come last, in one worker.
    items.sort(key=lambda item: (bool(item.get_closest_marker("alone")), item.path.name not in LONG))
    for item in items:
        if item.get_closest_marker("alone"):
            item.add_marker(pytest.mark.xdist_group("alone"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough: forked workers share the descriptor


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """A cache and an MLflow database of the tests' own. Only the environments that scripts/test built are shared."""
    folder = tmp_path_factory.mktemp("home")
    built = Path(sys.prefix, "suite-cache", cache.NAME, "environments")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        patch.setenv("TMPDIR", temporary)  # where studies queue for the machine
        patch.setenv("SUITE_CACHE_DIR", str(folder / "cache"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("MLFLOW_RUN_ID", raising=False)
        patch.chdir(folder)
        if built.exists():
            cache.folder("environments").rmdir()
            (cache.root() / "environments").symlink_to(built)
        yield folder


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """train/ with 240 images in 4 classes, and val/ with 20."""
    root = tmp_path_factory.mktemp("images")
    generate.class_folders(root / "train", 240)
    generate.class_folders(root / "val", 20)
    return root


@pytest.fixture(scope="session")
def workload(images):
    manifest = select(open_source(images).splits["train"])
    return ImageWorkload(str(manifest.folder), population=len(manifest))


@pytest.fixture(scope="session")
def s3(home):
    with servers.s3(latency=0.002) as proxy, pytest.MonkeyPatch.context() as patch:
        for name, value in servers.aws_variables(proxy).items():
            patch.setenv(name, value)
        yield proxy


@pytest.fixture(scope="session")
def runner(home, request):
    if any("s3" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("s3")  # first, as the hosts keep the variables that they start with
    runner = Runner(detect_machine())
    yield runner
    runner.close()
