"""What a recipe does, apart from any library that does it."""

import math
import random
from dataclasses import dataclass, replace
from typing import Any, Literal

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
SIZE = 224
EVAL_RESIZE = 256
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)

Box = tuple[int, int, int, int]  # left, top, width, height


@dataclass(frozen=True)
class Recipe:
    crop: Literal["random", "center"] | None = None
    flip: bool = False
    cutout: int = 0
    resize: int = 0  # the whole image, to a square of this side
    custom: Any = None  # the user's transform, or a reference to it; it replaces all the rest

    @property
    def for_validation(self) -> "Recipe":
        """The same output without randomness. We cannot tell what is random in a user's transform."""
        return replace(self, crop="center" if self.crop else None, flip=False, cutout=0)

    @property
    def side(self) -> int:
        """Of the output; 0 if images keep their size."""
        return SIZE if self.crop else self.resize


def random_box(width: int, height: int, rng: random.Random) -> Box:
    """Distributed as torchvision's RandomResizedCrop, without the cost of drawing it with tensors."""
    for _ in range(10):
        area = width * height * rng.uniform(*CROP_AREA)
        aspect = math.exp(rng.uniform(math.log(CROP_ASPECT[0]), math.log(CROP_ASPECT[1])))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            return rng.randint(0, width - across), rng.randint(0, height - down), across, down
    across = min(width, round(height * CROP_ASPECT[1]))
    down = min(height, round(width / CROP_ASPECT[0]))
    return (width - across) // 2, (height - down) // 2, across, down
