"""Tunes and runs a script in an environment that has Python 3.10, PyTorch 2.4 and none of the suite's packages.

    python scripts/check_other_environment.py FOLDER

If FOLDER does not exist, micromamba makes the environment there, from conda-forge.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = ["python", "with_a_loop.py", "--epochs", "2"]
# What PyTorch itself requires, such as filelock, is left out.
OURS = "suite click cloudpickle lightning mlflow numpy optuna PIL platformdirs psutil pydantic scipy torchvision"


def create(prefix: Path) -> None:
    packages = ["python=3.10", "pytorch=2.4.1=cpu_generic*"]
    subprocess.run(["micromamba", "create", "--yes", "--prefix", prefix, "-c", "conda-forge", *packages], check=True)
    # PyTorch from PyPI comes without these.
    subprocess.run([prefix / "bin" / "python", "-m", "pip", "uninstall", "--yes", "numpy", "packaging"], check=True)


def files_of(prefix: Path) -> set[Path]:
    return {path for path in prefix.rglob("*") if "__pycache__" not in path.parts}


def losses_of(done: subprocess.CompletedProcess[str]) -> list[float]:
    return json.loads(done.stdout.splitlines()[-1])["losses"]


def check(prefix: Path, folder: Path, budget: str) -> dict[str, bool]:
    activated = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    activated |= {"CONDA_PREFIX": str(prefix), "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    activated["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"

    def run(*command: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(command, cwd=folder, env=activated, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done

    suite, before = [sys.executable, "-m", "suite"], files_of(prefix)
    found = f"import importlib.util as u; print(*filter(u.find_spec, {OURS.split()}))"
    present = run("python", "-I", "-c", found).stdout.split()
    tuning = run(*suite, "tune", "--budget", budget, "--json", "result.json", "--", *SCRIPT)
    print(tuning.stderr, tuning.stdout, sep="")
    result = json.loads((folder / "result.json").read_text())
    plain, tuned = run(*SCRIPT), run(*suite, "run", "result.json", "--", *SCRIPT)
    lines = [line for line in tuned.stderr.splitlines() if line.startswith("suite run:")]
    print(*lines, sep="\n")
    return {
        "It has none of our packages": not present,
        "The study says that it took that Python": str(prefix) in tuning.stderr.replace("\n", ""),
        "The trials ran under PyTorch 2.4": result["versions"]["torch"].startswith("2.4"),
        "No trial failed": all(trial["status"] in ("ok", "unsupported") for trial in result["trials"]),
        "The script itself was faster with the winner": (result["script"]["tuned_samples_per_s"] or 0)
        > (result["script"]["samples_per_s"] or 0),
        "suite run applied it, and said so": len(lines) == 2 and " gets " in lines[0] and "waited" in lines[1],
        "The losses are those of the plain run": losses_of(tuned) == losses_of(plain),
        "Nothing was installed there": files_of(prefix) == before,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, metavar="FOLDER")
    parser.add_argument("--budget", default="2m")
    options = parser.parse_args()
    prefix = options.prefix.absolute()
    if not prefix.exists():
        create(prefix)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(__file__).with_name("training"), folder, dirs_exist_ok=True)
        checks = check(prefix, Path(folder), options.budget)
    for claim, holds in checks.items():
        print(f"{'ok' if holds else 'FAILS'}: {claim}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
