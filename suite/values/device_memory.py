"""How much of a GPU's memory `storage=device` may fill."""

# Of what is free. The rest is for batches, for validation, for fragmentation, and for a step that was not measured.
PIXELS_SHARE = 0.6


def room_for_pixels(free: int, step: int = 0, batch_growth: float = 1.0) -> float:
    """`free` is beside a step that took `step` bytes. With batches that many times larger, it may grow as much."""
    return PIXELS_SHARE * max(0.0, free - step * max(0.0, batch_growth - 1))
