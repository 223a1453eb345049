"""The files that describe the project agree with it."""

import re
import tomllib
from dataclasses import fields

import pytest
import yaml
from packaging.requirements import Requirement

from suite import cli
from suite.catalog.libraries import LIBRARIES
from suite.values.notices import MESSAGES
from suite.values.options import Options

import doc_tables
import write_mlproject
from helpers import EXAMPLES, PROJECT

METADATA = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")])


def test_conda_pins_each_dependency_within_its_range():
    pins = yaml.safe_load((PROJECT / "conda.yaml").read_text())["dependencies"][-1]["pip"]
    pinned = {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, pins)}
    wanted = {requirement.name: requirement.specifier for requirement in map(Requirement, METADATA["dependencies"])}
    assert pinned.keys() == wanted.keys()
    assert all(pinned[name] in wanted[name] for name in wanted)


def test_each_library_has_one_pin():
    isolated = (PROJECT / "suite/runner/isolated-requirements.txt").read_text().splitlines()
    for name, library in LIBRARIES.items():
        homes = isolated if library.isolated else METADATA["optional-dependencies"].get(name, METADATA["dependencies"])
        assert name == "torch" or library.requirement in [line.partition(";")[0] for line in homes]


def test_the_mlproject_is_the_command_lines():
    assert write_mlproject.FILE.read_text() == write_mlproject.text(), "run scripts/write_mlproject.py"


def test_the_docs_cover_every_option_knob_and_warning():
    reference = (PROJECT / "docs/reference.md").read_text()
    assert all(f"`--{option.name.replace('_', '-')}" in reference for option in fields(Options))
    assert all(f"`{knob}`" in reference for library in LIBRARIES.values() for knob in library.knobs)
    warnings = (PROJECT / "docs/results.md").read_text().partition("## Warnings")[2]
    assert set(re.findall(r"`([a-z-]+)`", warnings)) == MESSAGES.keys()


@pytest.mark.parametrize("page", doc_tables.TABLES)
def test_the_tables_in_the_docs_are_the_codes(page):
    text = (PROJECT / "docs" / page).read_text()
    assert doc_tables.START in text and doc_tables.updated(page) == text, "run scripts/doc_tables.py"


def test_a_library_is_added_in_under_40_lines():
    assert len((EXAMPLES / "sqlite_loader.py").read_text().splitlines()) < 40


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_commands_in_the_docs_parse():
    text = "\n".join(page.read_text() for page in PAGES)
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"^suite (\w+)([^#\n]*)", blocks, re.MULTILINE)
    assert len(commands) > 10
    for name, arguments in commands:
        cli.cli.commands[name].make_context(name, arguments.split())
