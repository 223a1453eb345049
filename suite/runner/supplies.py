"""What another Python needs in order to import our code: that code, and the packages that `system/lending.py` lends."""

import os
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import uv
from filelock import FileLock
from packaging.specifiers import SpecifierSet

import suite
from suite.system import cache, lending
from suite.values.spec import Json, digest

OLDEST_PYTHON = (3, 10)

# Distribution -> its modules. These work with any PyTorch; torchvision is built for one, so it is never lent.
# What PyTorch itself requires, such as fsspec, is there already.
_LENT = {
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


def with_our_code(environment: Mapping[str, str], first_on_path: Iterable[str | Path] = ()) -> dict[str, str]:
    """These environment variables, with those under which any Python can import `suite`."""
    folder = _folder()
    path = [*map(str, first_on_path), str(folder / "code"), environment.get("PYTHONPATH")]
    return {
        **environment,
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "SUITE_CACHE_DIR": str(cache.root()),  # the user's code may change the working folder
        lending.CATALOG_VARIABLE: str(folder / "catalog.json"),
    }


def _folder() -> Path:
    """Of links into the suite's own environment, one subfolder for each distribution."""
    code = Path(suite.__file__).resolve().parent
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _LENT}
    installed = {name: distribution for name, distribution in found.items() if distribution}
    versions = {name: distribution.version for name, distribution in installed.items()}
    folder = cache.folder("environments") / f"lent-{digest(str(code), sys.prefix, sys.version, versions)}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "catalog.json").exists():
            _link(code, folder / "code")
            packages: dict[str, Json] = {}
            for name, distribution in installed.items():
                for entry in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
                    _link(Path(str(distribution.locate_file(entry))), folder / name)
                packages |= dict.fromkeys(_LENT[name], _described(name, distribution))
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
