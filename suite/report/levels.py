"""What the winner changes in the user's own loader, and what its cache does."""

from suite.adapters.catalog import LIBRARIES
from suite.loading import knobs
from suite.values import units
from suite.values.caching import CacheOutlook
from suite.values.levels import Level
from suite.values.result import Row, StudyResult


def explanation(result: StudyResult, best: Row) -> list[str]:
    lines = [] if result.level is None or best.is_baseline else [_about_level(result.level, best)]
    if result.cache and knobs.CACHE.of(best.settings):
        lines.append(_about_cache(result, best, result.cache))
    elif result.cache and result.cache.obstacle and result.diagnosis.bottleneck in ("getitem", "read"):
        lines.append(f"cache=true could keep nothing: {result.cache.obstacle.removesuffix('.')}.")
    return lines


def _about_level(level: Level, best: Row) -> str:
    name = f"Level {level.number}, {level.value}"
    if level is Level.ARGUMENTS:
        return f"{name}: only what a DataLoader takes is changed."
    if level is Level.CHEAPER_SAMPLES:
        pixels = ", and pixels differ only by decoder and resampler" if knobs.leave_stock(best.settings) else ""
        return (
            f"{name}: PyTorch still runs your sampler and workers. "
            f"A seed gives the order and the draws that it gives with those arguments{pixels}."
        )
    library = LIBRARIES.get(best.library)
    has_own_order = library is not None and "samplers" in library.cannot
    order = "It shuffles in its own way" if has_own_order else "It runs your sampler, in its order"
    return f"{name}: the iterator is not PyTorch's. {order}, and a seed gives other random draws than it did."


def _about_cache(result: StudyResult, best: Row, cache: CacheOutlook) -> str:
    kept = "every sample" if cache.share >= 1 else f"{cache.share:.0%} of the samples, which is all that fits"
    line = f"The cache keeps the fixed part of {kept}, in about {units.size(cache.bytes)}."
    # Without the cache and with as many workers, a trial shows what the first epoch can do.
    uncached = [trial for trial in result.trials if trial.rankable and not knobs.CACHE.of(trial.settings)]
    alike = [trial for trial in uncached if trial.candidate.workers == best.candidate.workers]
    if not alike:
        return (
            f"{line} The first epoch fills it, and takes about {cache.first_epoch_slowdown:.2f}× as long as without it."
        )
    nearest = max(alike, key=lambda trial: len(trial.settings.items() & best.settings.items()))
    first = units.rate(min(best.rate, nearest.rate / cache.first_epoch_slowdown))
    return f"{line} The first epoch fills it, at about {first} samples/s; later ones make {units.rate(best.rate)}."
