"""A study without a machine: the real search, over rates that a function supplies, on a clock of its own."""

import math
import random
from collections.abc import Callable, Sequence

from suite.adapters.catalog import LIBRARIES
from suite.search import confirm
from suite.search.explore import Explorer
from suite.search.model import Prior
from suite.search.space import Space
from suite.values.spec import Candidate
from suite.values.trial import Phase, Trial

Observe = Callable[[Candidate, random.Random], tuple[float, float]]  # a noisy rate (0: a crash), and its seconds


class SimulatedBench:
    def __init__(self, observe: Observe, budget: float, trial_seconds: float, seed: int) -> None:
        self.trials: list[Trial] = []
        self.rng = random.Random(seed)
        self._observe, self._left, self._trial_seconds = observe, budget, trial_seconds

    def measure(self, candidate: Candidate, phase: Phase, give_up_below: float | None = None) -> Trial:
        rate, seconds = self._observe(candidate, self.rng)  # stopping early is not simulated, so saves nothing
        self._left -= seconds
        status = "ok" if rate else "failed"
        self.trials.append(
            Trial(candidate.library, candidate.settings, status, phase=phase, samples_per_s=rate or None)
        )
        return self.trials[-1]

    def remaining(self) -> float:
        return self._left

    def expected_seconds(self, candidate: Candidate) -> float:
        return self._trial_seconds

    def allows(self, trial: Trial) -> bool:
        return True

    def cost(self, candidate: Candidate) -> tuple[float, ...]:
        return (candidate.workers,)


def recommend(bench: SimulatedBench, spaces: Sequence[Space], prior: Prior, seed: int) -> Candidate:
    """Search, confirm and choose, as `suite tune` does."""
    reserve = confirm.SHARE * bench.remaining()
    explorer = Explorer(bench, spaces, prior, seed)
    explorer.run(lambda essential: reserve)
    confirm.confirm(bench, confirm.finalists(bench, None, explorer.ranking(), []))
    repeats = confirm.repeats(bench.trials)
    return confirm.choose(repeats, bench.cost)[0] if repeats else explorer.ranking()[0]


class Surface:
    """A made-up 64-core machine. Each seed has its own best library, worker count, batch size and decoder."""

    CORES = 64

    def __init__(self, seed: int, noise: float = 0.1) -> None:
        rng = random.Random(seed)
        self._noise = noise
        self._libraries = {name: rng.uniform(0.75, 1.0) for name in ("torch", "deeplake", "webdataset")}
        self._decoders = {
            "turbojpeg": rng.uniform(0.85, 1),
            "torchvision": rng.uniform(0.7, 0.95),
            "pillow": rng.uniform(0.5, 0.75),
        }
        self._waiting = rng.choice([1.0, 1.0, 1.5, 2.0])  # wall time over CPU time of a sample
        self._contention = rng.uniform(0.0, 0.008)
        self._batch_cost = rng.uniform(1, 12)  # what a batch costs the consumer, in samples
        self._memory_bound = rng.choice([128, 256, 512])
        axes = {
            "num_workers": (64, 0, 16, 24, 32, 48, 63, 96, 128),
            "batch_size": (64, 16, 32, 128, 256),
            "prefetch": (2, 1, 4, 8),
            "persistent_workers": (True, False),
            "decoder": ("turbojpeg", "torchvision", "pillow"),
            "normalize": ("batch", "sample"),
        }
        self.spaces = [Space(LIBRARIES[name], axes) for name in self._libraries]
        self.best = max(self.rate(candidate) for space in self.spaces for candidate in space.grid())

    def rate(self, candidate: Candidate) -> float:
        settings, workers, batch = candidate.settings, max(1, candidate.workers), candidate.batch_size
        prefetch = int(settings.get("prefetch", 1))
        if workers * prefetch * batch > 100_000:
            return 0.0  # out of shared memory
        rate = 600 * min(workers / self._waiting, self.CORES) / (1 + self._contention * workers)
        rate /= (
            (1 + self._batch_cost / batch) * (1 + 0.15 * (batch / self._memory_bound) ** 2) * (1 + 0.08 / prefetch**2)
        )
        rate *= self._libraries[candidate.library] * self._decoders[str(settings["decoder"])]
        return (
            rate
            * (0.75 if settings["normalize"] == "sample" else 1)
            * (1 if settings.get("persistent_workers") else 0.9)
        )

    def observe(self, candidate: Candidate, rng: random.Random) -> tuple[float, float]:
        return self.rate(candidate) * math.exp(rng.gauss(0, self._noise)), 3.0

    def prior(self, candidate: Candidate) -> float:
        """What the stage costs would show: the waiting, and nothing else about the surface."""
        return min(max(1, candidate.workers) / self._waiting, self.CORES)
