"""The libraries that a study runs."""

from suite.adapters.catalog import LIBRARIES
from suite.loading.library import Library
from suite.runner import environments
from suite.runner.runner import Runner
from suite.system import progress
from suite.trial.messages import DescribeLibrary
from suite.values.errors import InputError
from suite.values.notices import Notice, notice


def assemble(names: list[str], runner: Runner) -> tuple[list[Library], list[Notice]]:
    """Those that can run, and a warning for each that was asked for and cannot."""
    libraries, skipped = [], []
    for name in names or LIBRARIES:
        if name not in LIBRARIES:
            progress.report(f"Importing {name}", 0, 1)
            # Described by another process: this one imports neither PyTorch nor the user's code.
            libraries.append(runner.ask(DescribeLibrary(name)))
        elif environments.version(LIBRARIES[name]):
            libraries.append(LIBRARIES[name])
        elif names:
            skipped.append(notice("library-skipped", library=name, reason=environments.how_to_get(LIBRARIES[name])))
    if not libraries:
        raise InputError(" ".join(f"Cannot use {name}: {environments.how_to_get(LIBRARIES[name])}" for name in names))
    ours = environments.version(LIBRARIES["torch"])
    for library in libraries:
        if (theirs := environments.version(library, "torch")) != ours:
            skipped.append(notice("other-pytorch", library=library.name, theirs=theirs, ours=ours))
    return libraries, skipped
