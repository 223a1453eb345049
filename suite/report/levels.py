"""Words what the winner changes in the user's own loader, and what its cache does."""

import shlex

from suite.catalog import knobs
from suite.catalog.libraries import LIBRARIES
from suite.report.causes import remaining_text
from suite.report.figures import Figures
from suite.values import units
from suite.values.caching import CacheOutlook, KeepAdvice
from suite.values.result import Row, StudyResult
from suite.values.spec import Level


def explanation(result: StudyResult, best: Row, known: Figures) -> list[str]:
    lines = [] if result.level is None or best.is_baseline else [_about_level(result.level, best)]
    cache = result.cache
    if cache and knobs.CACHE.of(best.settings) and not cache.obstacle:
        lines.append(_about_cache(result, best, cache))
        if cache.remaining and not known.is_fed:
            lines[-1] += f" The costliest line that remains is {remaining_text(cache.remaining)}."
    elif cache and result.script and result.script.epochs and (cache.ahead_after_epochs or 0) > result.script.epochs:
        lines.append(
            f"cache=true would be ahead only after {cache.ahead_after_epochs} epochs, and the script ends after "
            f"{result.script.epochs}. Later runs start with a warm cache, so for a sweep add --set cache=true."
        )
    if cache and result.diagnosis.bottleneck in ("getitem", "read") and not known.is_fed:
        if cache.obstacle:
            lines.append(f"cache=true could keep nothing: {cache.obstacle.removesuffix('.')}.")
        lines += _about_keeping(cache.advice, result.options.keep) if cache.advice else []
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
    line = f"The cache remembers the costly calls of {kept}, in about {units.size(cache.bytes)}."
    if result.options.keep:
        line += f" You vouch that {' and '.join(result.options.keep)} may be kept for a run."
    if not cache.first_epoch_rate or (result.script and result.script.training.first_tuned_pace):
        return line  # the script's own figures for the first epoch are given with its other times
    line += f" The first epoch fills it, at a predicted {units.rate(cache.first_epoch_rate)} samples/s"
    line += f"; later ones make {units.rate(best.rate)}."
    if cache.ahead_after_epochs and cache.rival_rate:
        epochs = units.counted(cache.ahead_after_epochs, "epoch")
        line += f" It is ahead of the {units.rate(cache.rival_rate)} without a cache after {epochs}."
    return line


def _about_keeping(advice: KeepAdvice, kept: list[str]) -> list[str]:
    if advice.lines:
        opening = "These lines of __getitem__ are costly and drew nothing. "
        return [
            f"{opening}Moving them into a method would let --keep remember it:",
            *(f"  {at}" for at in advice.lines),
        ]
    before, after = (units.two_digits(1e3 * seconds) for seconds in (advice.seconds, advice.kept_seconds))
    flag = shlex.join(["--keep", ",".join([*kept, *advice.functions])])
    return [
        f"With {flag}, a sample of a later epoch took {after} ms in place of {before}, "
        f"{advice.seconds / advice.kept_seconds:.1f}× less, in a test of a few samples in one process. "
        "That code drew nothing. If its result depends on its arguments alone, tune again with the flag."
    ]
