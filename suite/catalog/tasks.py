"""Lists the tasks, with what is known of them without importing PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from suite.catalog.recipes import Recipe, UsersRecipe
from suite.system import references
from suite.values.errors import InputError, unknown

if TYPE_CHECKING:
    from suite.images.tasks.task import Task


@dataclass(frozen=True)
class TaskEntry:
    name: str
    implementation: str  # module:Class, a `Task`
    targets: str  # the kind that it reads, as `Targets.kind` has it
    recipes: Mapping[str, Recipe]
    models: tuple[str, ...] = ()  # for `--step`
    batch_size: int = 64
    abilities: tuple[str, ...] = ()  # that it asks of a library
    under_users_recipe: str | None = None  # another `Task` for that, where targets move with the image

    @property
    def moves_targets(self) -> bool:
        """Targets that move with the image need the workers to know each crop and flip."""
        return self.under_users_recipe is not None

    def class_for(self, recipe: Recipe) -> "type[Task]":
        if recipe.custom and self.under_users_recipe:
            return references.resolve(self.under_users_recipe)
        return references.resolve(self.implementation)


_CLASSIFYING = {
    "imagenet": Recipe(crop="random", flip=0.5),
    "eval": Recipe(crop="center"),
    "paper": Recipe(flip=0.5, cutout=8),
}

# A recipe of the user's own gets the first task that reads the data's targets.
TASKS = (
    TaskEntry(
        "classification",
        "suite.images.tasks.classification:Classification",
        "labels",
        _CLASSIFYING,
        ("resnet18", "resnet50"),
    ),
    TaskEntry(
        "detection",
        "suite.images.tasks.detection:Detection",
        "boxes",
        {"detection": Recipe(resize=512, flip=0.5)},
        ("fasterrcnn",),
        batch_size=4,
        abilities=("detection",),
        under_users_recipe="suite.images.tasks.detection:DetectionByUsersRecipe",
    ),
    TaskEntry(
        "segmentation",
        "suite.images.tasks.segmentation:Segmentation",
        "masks",
        {"segmentation": Recipe(resize=256, flip=0.5)},
        ("lraspp",),
        batch_size=16,
        abilities=("segmentation",),
        under_users_recipe="suite.images.tasks.segmentation:SegmentationByUsersRecipe",
    ),
)
RECIPES = {name: recipe for task in TASKS for name, recipe in task.recipes.items()}
MODELS = {name: task for task in TASKS for name in task.models}


def recipe_named(recipe: UsersRecipe) -> Recipe:
    if not isinstance(recipe, str) or references.is_reference(recipe):
        return Recipe(custom=recipe)
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, [*RECIPES, "module:callable"])
    return RECIPES[recipe]


def task_for(recipe: UsersRecipe, target_kind: str) -> TaskEntry:
    fitting = [task for task in TASKS if task.targets == target_kind]
    if recipe_named(recipe).custom:
        return fitting[0]
    task = next(task for task in TASKS if recipe in task.recipes)
    if task not in fitting:
        raise InputError(
            f"The '{recipe}' recipe is for data with {task.targets}, and this has {target_kind}. "
            f"Use --recipe {next(iter(fitting[0].recipes))}, or one of your own."
        )
    return task
