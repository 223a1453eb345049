"""Finds the libraries that a study can run, and the machines with which it may pool its trials."""

from suite.catalog.libraries import LIBRARIES
from suite.catalog.library import Library
from suite.runner import environments
from suite.runner.runner import Runner
from suite.search.fleet import Fleet
from suite.study.data import StudyData
from suite.system import progress, references, remote
from suite.trial.messages import DescribeLibrary
from suite.values.errors import InputError
from suite.values.notices import Notice, notice
from suite.values.spec import digest


def assemble(names: list[str], runner: Runner) -> tuple[list[Library], list[Notice]]:
    """Return the libraries that can run, and a warning for each that was asked for and cannot."""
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


def join_fleet(data: StudyData, libraries: list[Library]) -> Fleet | None:
    """Join the shared study, if there is one. Machines share it only if nothing that bears on a rate differs."""
    options, source = data.options, data.source
    if not options.study_storage:
        return None
    code = [options.step, options.recipe or source.default_recipe]
    code = [references.identity(name) if references.is_reference(name) else name for name in code]
    versions = {library.name: environments.version(library) for library in [LIBRARIES["torch"], *libraries]}
    places = [remote.is_remote(source.name), options.store if remote.is_remote(options.store) else None]
    work = [source.content_key, *places, options.ranks, sorted(options.classes), options.page_cache]
    name = f"suite-{data.machine.fingerprint}-{digest(work, code, versions, options.set, options.samples)}"
    return Fleet(options.study_storage, name, claim_seconds=2 * options.trial_timeout)
