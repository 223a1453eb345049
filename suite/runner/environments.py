"""Knows in which Python environment each library runs, and carries out `suite install`."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from suite.catalog.library import Library, format_version, installed_version
from suite.runner import interpreters
from suite.system import cache
from suite.values.errors import InputError
from suite.values.spec import digest

# Hub, Squirrel and Mosaic need an older NumPy, pandas and urllib3 than MLflow's environment has.
_PINS = Path(__file__).with_name("isolated-requirements.txt")
_SHARES_TORCH = sys.version_info < (3, 13)  # NumPy 1 has no wheels beyond Python 3.12
_OWN_COPIES = ["torch==2.14.1", "torchvision==0.29.1", "lightning==2.6.6", "pytorch-lightning==2.6.6"]
_TRIAL_NEEDS = ["cloudpickle", "filelock", "matplotlib", "nvidia-ml-py", "platformdirs", "psutil", "turbojpeg"]
_OLDEST_PYTORCH = (2, 4)


# Takes the arguments of `processes.start` and the folder of the host's own files, and gives its process id.
StartHost = Callable[[list[str], dict[str, str], list[int], Path], int]


@dataclass(frozen=True)
class Environment:
    """This is the Python that trials run in, with its extra variables."""

    python: str = sys.executable
    variables: dict[str, str] = field(default_factory=dict)
    start_host: StartHost | None = None  # a script's supervisor does that

    @property
    def is_ours(self) -> bool:
        return self.python == sys.executable or os.path.samefile(interpreters.inspected(self.python).prefix, sys.prefix)

    @property
    def has_suite(self) -> bool:
        """The user's own code can import the suite there."""
        return self.is_ours or interpreters.inspected(self.python).has_suite


_current = Environment()


def current() -> Environment:
    return _current


@contextmanager
def of_script(python: str, variables: dict[str, str], start_host: StartHost) -> Iterator[None]:
    """Run trials under a script's Python for the length of a `with` block. Only its libraries count as installed."""
    global _current
    before, _current = _current, Environment(python, variables, start_host)
    try:
        yield
    finally:
        _current = before


def switch_to(python: str) -> bool:
    """Change to another Python within `of_script`, and tell whether that is another environment."""
    global _current
    if python == _current.python or _prefix_of(python) == _prefix_of(_current.python):
        return False
    check_usable(python)
    _current = replace(_current, python=python)
    return True


def _prefix_of(python: str) -> str:
    return os.path.realpath(interpreters.inspected(python).prefix)


def check_usable(python: str) -> None:
    if python == sys.executable:
        return
    interpreter = interpreters.inspected(python)
    if interpreter.version < interpreters.OLDEST_PYTHON:
        has, needs = (".".join(map(str, version)) for version in (interpreter.version, interpreters.OLDEST_PYTHON))
        raise InputError(f"{python} is Python {has}. Tuning a script needs {needs} or newer.")
    if not interpreter.has_pytorch:
        raise InputError(f"{python} has no PyTorch. Name the Python that you train with, or activate its environment.")
    pytorch = installed_version("torch", interpreter.path)
    if pytorch and Version(pytorch).release < _OLDEST_PYTORCH:
        needs = ".".join(map(str, _OLDEST_PYTORCH))
        raise InputError(f"{python} has PyTorch {pytorch}. Tuning a script needs {needs} or newer.")


def _folder() -> Path:
    # The isolated environment also imports from ours, so each of ours needs one of its own.
    return cache.root() / "environments" / digest(_PINS.read_text(), sys.prefix, sys.version_info[:2])


def _site_packages() -> Path | None:
    ready = (_folder() / cache.ENTRY_FILE).exists()
    return next(_folder().glob("lib/python*/site-packages"), None) if ready else None


def is_here(library: Library) -> bool:
    """Tell whether this very interpreter has the library, so that the user can train with it."""
    return not library.requirement or installed_version(library.distribution) is not None


def python_for(library: Library) -> str:
    has_its_own = library.isolated and _current.is_ours and not is_here(library)
    return str(_folder() / "bin" / "python") if has_its_own else _current.python


def version(library: Library, distribution: str | None = None) -> str | None:
    """Return the version of the library, or of another distribution as its trials see it. None means missing."""
    if not _current.is_ours and (distribution or library.requirement):
        return installed_version(distribution or library.distribution, interpreters.inspected(_current.python).path)
    if not library.requirement:
        return installed_version(distribution) if distribution else format_version(library).split()[-1]
    name = distribution or library.distribution
    site = None if is_here(library) else _site_packages()
    return (site and installed_version(name, [str(site)])) or installed_version(name)


def why_it_cannot_be_installed(library: Library) -> str | None:
    if library.newest_python and sys.version_info[:2] > library.newest_python and not is_here(library):
        return f"it has no build for Python {sys.version_info[0]}.{sys.version_info[1]}"
    return None


def how_to_get(library: Library) -> str:
    if not _current.is_ours:
        return f"{_current.python} does not have it. To train with it, install {library.requirement} there."
    if why_not := why_it_cannot_be_installed(library):
        return f"{why_not}. Use Python {'.'.join(map(str, library.newest_python or ()))} for it."
    return f"it is not installed. Run `suite install {library.name}`."


def how_to_train_with(library: Library) -> str:
    if not library.isolated:
        return f"Cannot use {library.name}: {how_to_get(library)}"
    return (
        f"{library.name} needs older packages than this environment has, so it was measured in its own. "
        f"To train with it, run your script with {python_for(library)} (made by `suite install {library.name}`), "
        f"or install it beside your training code: pip install '{library.requirement}' 'numpy<2'."
    )


def install(library: Library, repair: bool = False) -> None:
    if why_it_cannot_be_installed(library):
        raise InputError(f"Cannot install {library.name}: {how_to_get(library)}")
    if library.isolated:
        _build_isolated(repair)
        return
    missing = [package for package, module in library.system_packages.items() if not _pkg_config_has(module)]
    if missing:
        raise InputError(
            f"{library.name} is built from source, and needs system packages that are missing. "
            f"On Debian or Ubuntu: apt-get install {' '.join(missing)} pkg-config g++"
        )
    # Left to itself, the installer might trade the user's PyTorch for another.
    kept = [f"{name}=={installed_version(name)}" for name in ("torch", "torchvision") if name != library.distribution]
    wanted = [] if library.distribution == "torch" else [library.requirement]
    wanted += ["--reinstall-package", library.distribution] if repair and wanted else []
    _uv("pip", "install", "--python", sys.executable, *wanted, *kept)


def _build_isolated(repair: bool) -> None:
    folder = _folder()
    with FileLock(cache.folder("environments") / f"{folder.name}.lock"):
        if _site_packages() and not repair:
            return
        # A virtual environment cannot be moved, so its marker file, not a rename, makes it whole.
        shutil.rmtree(folder, ignore_errors=True)
        _uv("venv", "--python", sys.executable if _SHARES_TORCH else "3.12", str(folder))
        into = ("pip", "install", "--python", str(folder / "bin" / "python"), "--requirement", str(_PINS))
        if _SHARES_TORCH:
            _uv(*into, "--no-deps")
            ours = dict.fromkeys([sysconfig.get_path("purelib"), *(p for p in sys.path if p.endswith("-packages"))])
            shared = "; ".join(["import site", *(f"site.addsitedir({path!r})" for path in ours)])
            (next(folder.glob("lib/python*/site-packages")) / "shared.pth").write_text(shared + "\n")
        else:
            _uv(*into, *_OWN_COPIES, *_TRIAL_NEEDS)
        cache.write_json(folder / cache.ENTRY_FILE, {"format": cache.FORMAT})


def _pkg_config_has(module: str) -> bool:
    return bool(shutil.which("pkg-config")) and subprocess.run(["pkg-config", "--exists", module]).returncode == 0


def _uv(*arguments: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    environment["UV_COMPILE_BYTECODE"] = "1"  # or the first study would spend its budget on it
    if subprocess.run([sys.executable, "-m", "uv", *arguments], env=environment).returncode:
        raise InputError("The installation failed, for the reason printed above. Fix that, and run it again.")
