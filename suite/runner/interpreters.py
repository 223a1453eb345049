"""Finds which Python a script's command means, and makes our code importable there."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from pathlib import Path

import uv
from filelock import FileLock
from packaging.specifiers import SpecifierSet

import suite
from suite.system import cache, missing_packages
from suite.values.errors import InputError
from suite.values.spec import Json, digest

OLDEST_PYTHON = (3, 10)

# The distributions that our code imports from the suite's environment if the user's lacks them, and their modules.
# These work with any PyTorch. torchvision is built for one, so it is not among them.
# What PyTorch itself requires, such as fsspec, is there already.
_FALLBACKS = {
    "cloudpickle": ["cloudpickle"],
    "lightning": ["lightning"],
    "lightning-utilities": ["lightning_utilities"],
    "numpy": ["numpy"],
    "nvidia-ml-py": ["pynvml"],
    "packaging": ["packaging"],
    "pillow": ["PIL"],
    "psutil": ["psutil"],
    "pytorch-lightning": ["pytorch_lightning", "lightning_fabric"],
    "pyyaml": ["yaml"],
    "threadpoolctl": ["threadpoolctl"],
    "torchmetrics": ["torchmetrics"],
    "tqdm": ["tqdm"],
    "turbojpeg": ["turbojpeg"],
    "xxhash": ["xxhash"],
}
_NEEDS_ITS_VERSION = ("turbojpeg",)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PYTHON = re.compile(r"python[\d.]*t?")
_BARE_NAMES = ("python", "python3")
_ACTIVATED = {"VIRTUAL_ENV": "the activated virtual environment", "CONDA_PREFIX": "the activated conda environment"}
# Any version of Python can run this.
_INSPECTION = (
    "import json, sys; sys.path[:] = filter(None, sys.path); "
    "util = sys.version_info[0] > 2 and __import__('importlib.util').util; "
    "print(json.dumps([sys.version_info[:2], sys.prefix, sys.path, bool(util and util.find_spec('suite'))]))"
)


def with_our_code(environment: Mapping[str, str], first_on_path: Iterable[str | Path] = ()) -> dict[str, str]:
    """Adds the environment variables under which any Python can import `suite`."""
    folder = _fallback_folder()
    path = [*map(str, first_on_path), str(folder / "code"), environment.get("PYTHONPATH")]
    return {
        **environment,
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "SUITE_CACHE_DIR": str(cache.root()),  # the user's code may change the working folder
        missing_packages.CATALOG_VARIABLE: str(folder / "catalog.json"),
    }


def _fallback_folder() -> Path:
    """Makes a folder of links into the suite's own environment, with one subfolder for each distribution."""
    code = Path(suite.__file__).resolve().parent
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _FALLBACKS}
    installed = {name: distribution for name, distribution in found.items() if distribution}
    versions = {name: distribution.version for name, distribution in installed.items()}
    folder = cache.folder("environments") / f"fallbacks-{digest(str(code), sys.prefix, sys.version, versions)}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "catalog.json").exists():
            _link(code, folder / "code")
            packages: dict[str, Json] = {}
            for name, distribution in installed.items():
                for entry in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
                    _link(Path(str(distribution.locate_file(entry))), folder / name)
                packages |= dict.fromkeys(_FALLBACKS[name], _described(name, distribution))
            cache.write_json(folder / "catalog.json", {"uv": uv.find_uv_bin(), "packages": packages})
    return folder


def _link(target: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / target.name).unlink(missing_ok=True)
    (folder / target.name).symlink_to(target)


def _described(name: str, distribution: metadata.Distribution) -> Json:
    pythons = SpecifierSet(",".join(distribution.metadata.get_all("Requires-Python") or []))
    minors = range(OLDEST_PYTHON[1], sys.version_info.minor)
    oldest = next((minor for minor in minors if f"3.{minor}" in pythons), sys.version_info.minor)
    is_compiled_for_ours = any(f".{sys.implementation.cache_tag}-" in file.name for file in distribution.files or ())
    return {
        "name": name,
        "wanted": f"{name}{'==' if name in _NEEDS_ITS_VERSION else '<='}{distribution.version}",
        "oldest_python": (3, oldest),
        "built_for": sys.implementation.cache_tag if is_compiled_for_ours else None,
    }


@dataclass(frozen=True)
class Launch:
    command: list[str]  # without its `env` prefix
    variables: dict[str, str]  # that the prefix sets
    python: str
    origin: str  # of that Python, in words

    def environment(self, first_on_path: Iterable[str | Path] = ()) -> dict[str, str]:
        return with_our_code(os.environ | self.variables, first_on_path)

    def describe(self) -> str:
        return f"Python is {self.python}: {self.origin}."

    def flag_that_shuts_us_out(self) -> str | None:
        """Finds one of Python's own flags under which it does not import our sitecustomize."""
        words = iter(self.command[1:] if _PYTHON.fullmatch(os.path.basename(self.command[0])) else ())
        for word in words:
            flags = re.fullmatch(r"-([^-cmWX]*)(?:([cmWX])(.*))?", word, re.DOTALL)
            if flags and (found := re.search("[EIS]", flags[1])):
                return f"-{found[0]}"
            if flags is None or flags[2] in ("c", "m"):
                break
            if flags[2] and not flags[3]:
                next(words, None)  # the value of -W or -X
        return None


@dataclass(frozen=True)
class Interpreter:
    version: tuple[int, int]
    prefix: str
    path: list[str]
    has_suite: bool

    @property
    def has_pytorch(self) -> bool:
        return any(Path(folder, "torch", "__init__.py").exists() for folder in self.path)


@lru_cache
def inspected(python: str) -> Interpreter:
    try:
        printed = subprocess.run([python, "-B", "-c", _INSPECTION], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise InputError(f"Cannot run {python}. Repair that environment, or name another Python.") from None
    version, prefix, path, has_suite = json.loads(printed.splitlines()[-1])
    return Interpreter(tuple(version), prefix, path, has_suite)


def launch(command: list[str]) -> Launch:
    variables, words = _split_prefix(command)
    if not words:
        raise InputError("The script's command names nothing to run. End it with: python train.py")
    environment = os.environ | variables
    default, origin = _default_python(environment)
    if words[0] in _BARE_NAMES:
        return Launch([default, *words[1:]], variables, default, origin)
    if words[0].endswith(".py"):
        return Launch([default, *words], variables, default, origin)
    # The suite's own launchers, such as torchrun, are not on the PATH after `uv tool install`.
    search_path = os.pathsep.join([environment.get("PATH", os.defpath), os.path.dirname(default)])
    program = shutil.which(words[0], path=search_path)
    if program is None:
        raise InputError(f"Cannot run {words[0]}: there is no such program, or it is not executable.")
    words = [os.path.abspath(program), *words[1:]]
    if _PYTHON.fullmatch(os.path.basename(program)):
        return Launch(words, variables, words[0], "the command names it")
    if python := _python_behind(program, search_path):
        return Launch(words, variables, python, f"that of {os.path.basename(program)}")
    return Launch(words, variables, default, f"{origin}, unless {os.path.basename(program)} starts another")


def _split_prefix(command: list[str]) -> tuple[dict[str, str], list[str]]:
    """An `env` with options of its own stays in the command, as any other launcher does."""
    has_plain_env = len(command) > 1 and os.path.basename(command[0]) == "env" and not command[1].startswith("-")
    words, variables = command[1:] if has_plain_env else list(command), {}
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        variables[assignment[1]] = assignment[2]
        del words[0]
    return variables, words


def _default_python(environment: dict[str, str]) -> tuple[str, str]:
    """Returns the interpreter that a bare `python` means, and why."""
    for variable, origin in _ACTIVATED.items():
        prefix = environment.get(variable)
        if prefix and _has_pytorch(Path(prefix)):
            is_ours = os.path.samefile(prefix, sys.prefix)
            return sys.executable if is_ours else str(Path(prefix, "bin", "python")), f"that of {origin}"
    return sys.executable, "the suite's own, as no activated environment has PyTorch"


def _has_pytorch(prefix: Path) -> bool:
    python = prefix / "bin" / "python"
    if any(prefix.glob("lib/python*/site-packages/torch/__init__.py")):
        return python.exists()
    return python.exists() and inspected(str(python)).has_pytorch  # it may take that from elsewhere


def _python_behind(program: str, search_path: str) -> str | None:
    """Finds the Python of a console script such as torchrun, from its first lines."""
    with open(program, "rb") as file:
        lines = file.read(1024).decode(errors="replace").splitlines()
    if not lines or not lines[0].startswith("#!"):
        return None
    # Where the path is long or has spaces, installers write a shell's line first, and then this one.
    is_indirect = len(lines) > 1 and lines[1].startswith("'''exec' ")
    quoted = re.match(r"""'''exec' ["']?(/.+?)["']? "\$0\"""", lines[1]) if is_indirect else None
    for word in [quoted[1]] if quoted else lines[0][2:].split():
        if _PYTHON.fullmatch(os.path.basename(word)):
            return shutil.which(word, path=search_path)
    return None
