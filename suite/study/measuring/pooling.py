"""Which machines may pool their measurements."""

from suite.adapters.catalog import LIBRARIES
from suite.data import remote
from suite.loading.library import Library
from suite.runner import environments
from suite.search.fleet import Fleet
from suite.study.data.base import StudyData
from suite.system import references
from suite.values.spec import digest


def join_fleet(data: StudyData, libraries: list[Library]) -> Fleet | None:
    """Machines share a study only if nothing that bears on a rate differs between them."""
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
