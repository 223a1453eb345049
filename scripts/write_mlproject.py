"""Writes the MLproject from the command line's options."""

import textwrap
from pathlib import Path

import click

from suite.cli import cli

FILE = Path(__file__).parents[1] / "MLproject"
_OPENING = """\
# scripts/write_mlproject.py writes this.
name: dataloader-suite
conda_env: conda.yaml

# All parameters are strings, and an empty one means the default: MLflow's `path` type mangles defaults.
entry_points:
  run:
    parameters:
      result: {type: string}
      script: {type: string}
    command: python -m suite run {result} --script {script}
"""
_DEFAULTS = {"data": "random"}


def entry_point(title: str, command: str) -> str:
    options = [option for option in cli.commands[command].params if isinstance(option, click.Option)]
    parameters = [f'{option.name}: {{type: string, default: "{_DEFAULTS.get(option.name, "")}"}}' for option in options]
    flags = " ".join(f"{option.opts[0]} {{{option.name}}}" for option in options)
    lines = textwrap.wrap(f"python -m suite {command} {flags}", 110, break_on_hyphens=False)
    indented = ("\n".join(f"      {line}" for line in block) for block in (parameters, lines))
    return "  {}\n    parameters:\n{}\n    command: >-\n{}\n".format(title, *indented)


def text() -> str:
    others = [entry_point(f"{name}:", name) for name in ("bench", "check", "paper")]
    return "".join([_OPENING, entry_point("main: &tune", "tune"), "  tune: *tune\n", *others])


if __name__ == "__main__":
    FILE.write_text(text())
