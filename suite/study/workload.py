"""The work that the options ask for, and which machines may pool their measurements of it."""

from suite import references
from suite.data import remote
from suite.data.sources import Source
from suite.errors import InputError
from suite.loaders.catalog import LIBRARIES
from suite.loaders.library import Library
from suite.machine import Machine
from suite.runner import environments
from suite.search.fleet import Fleet
from suite.spec import Workload, digest
from suite.study.options import Options
from suite.tasks import recipes, step_names


def workload_of(source: Source, options: Options, machine: Machine, nodes: int = 1) -> Workload:
    """Refuses options that do not go with this data or machine."""
    for_files = {
        "--recipe": options.recipe,
        "--page-cache cold": options.page_cache == "cold",
        "--store": options.store,
    }
    for option in (option for option, given in for_files.items() if given and source.opaque):
        raise InputError(f"{option} applies to image files. Your own Dataset reads and transforms by itself.")
    if 0 < len(machine.gpus) < options.ranks // nodes:
        raise InputError(
            f"Each rank needs a GPU, and this machine has {len(machine.gpus)}. "
            "Use fewer --ranks, or CUDA_VISIBLE_DEVICES= for ranks on the CPU."
        )
    recipe, labels = options.recipe or source.default_recipe, source.labels_of(options.classes)
    if options.target_accuracy and not (source.can_validate(labels) and step_names.may_be_model(options.step)):
        raise InputError("--target-accuracy needs class folders with a validation split, and a model as --step.")
    if not source.opaque:
        recipes.check_fit(recipes.named(recipe), source.has_boxes)
        source.check_store(options.store)
        needed = step_names.MODELS.get(step_names.model(options.step) or "")
        held = "boxes" if source.has_boxes else "labels" if source.splits["train"].classes else "no labels"
        if needed not in (None, held):
            raise InputError(f"--step {options.step} learns from {needed}, and this data has {held}. Choose another.")
    return Workload(
        source.name,
        source.opaque,
        recipe,
        options.step,
        labels=labels,
        store=options.store,
        ranks=options.ranks,
        nodes=nodes,
    )


def join_fleet(options: Options, source: Source, machine: Machine, libraries: list[Library]) -> Fleet | None:
    """Machines share a study only if nothing that bears on a rate differs between them."""
    if not options.study_storage:
        return None
    code = [options.step, options.recipe or source.default_recipe]
    code = [references.identity(name) if references.is_reference(name) else name for name in code]
    versions = {library.name: environments.version(library) for library in [LIBRARIES["torch"], *libraries]}
    store = options.store if remote.is_remote(options.store) else None
    work = [source.content_key, source.is_remote, store, options.ranks, sorted(options.classes), options.page_cache]
    name = f"suite-{machine.fingerprint}-{digest(work, code, versions, options.set, options.samples)}"
    return Fleet(options.study_storage, name, claim_seconds=2 * options.trial_timeout)
