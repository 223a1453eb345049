"""A study without a machine: the real search, over rates that a function supplies, on a clock of its own."""

import json
import math
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from suite.catalog.libraries import LIBRARIES
from suite.search import confirm, sweeper
from suite.search.explore import Explorer
from suite.search.model import Prior
from suite.search.space import Space
from suite.search.sweeper import Pipeline, Sweeper
from suite.values import rounds, stages
from suite.values.spec import Candidate
from suite.values.trial import Phase, Trial

_MOST_FINALISTS = 6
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

    def can_take_turns(self, candidates: Sequence[Candidate]) -> bool:
        return False

    def measure_group(self, candidates: Sequence[Candidate], windows: float) -> None:
        group = len(self.trials) + 1
        for candidate in candidates:
            self.measure(candidate, "sweep").group = group

    def group_seconds(self, candidates: Sequence[Candidate], windows: float) -> float:
        return sum(map(self.expected_seconds, candidates))

    def method_error(self, knob: str) -> float:
        return rounds.METHOD_ERROR

    def remaining(self) -> float:
        return self._left

    def expected_seconds(self, candidate: Candidate) -> float:
        return self._trial_seconds

    def allows(self, trial: Trial) -> bool:
        return True

    def cost(self, candidate: Candidate) -> tuple[float, ...]:
        return (candidate.workers,)


def recommend(bench: SimulatedBench, spaces: Sequence[Space], prior: Prior, seed: int) -> Candidate:
    """Search, sweep, confirm and choose, as `suite tune` does."""
    for_one = sweeper.TRIALS * bench.expected_seconds(spaces[0].starts()[0])
    sweeping = sweeper.seconds_to_keep(bench.remaining(), for_one, for_one * len(spaces))
    confirming = confirm.SHARE * bench.remaining()
    explorer = Explorer(bench, spaces, prior, seed)
    explorer.cover(lambda essential: confirming)
    explorer.refine(lambda essential: confirming + sweeping)
    ranking, by_name = explorer.ranking(), {space.library.name: space for space in spaces}
    bests = confirm.first_of_each(ranking, lambda candidate: candidate.library)
    swept = Sweeper(
        bench, [Pipeline(by_name[best.library], best, comes_first=best == bests[0]) for best in bests], seed
    )
    swept.begin(lambda essential: confirming)
    swept.settle(confirming)
    leader, *others = map(swept.recommended, swept.pipelines)
    runners_up = [] if swept.pipelines[0].sweeps[0].comparison() else ranking[1:4]
    return confirmed(bench, [leader, *swept.promising(swept.pipelines[0]), *others, *runners_up])


def confirmed(bench: SimulatedBench, ranking: Sequence[Candidate]) -> Candidate:
    confirm.confirm(bench, confirm.affordable(bench, list(dict.fromkeys(ranking))[:_MOST_FINALISTS]))
    repeats = confirm.repeats(bench.trials)
    return confirm.choose(repeats, bench.cost)[0] if repeats else ranking[0]


class Landscape:
    """True rates, of which a trial sees a noisy copy. The search is told only `prior`."""

    spaces: list[Space]
    noise = 0.1

    def rate(self, candidate: Candidate) -> float:
        raise NotImplementedError

    def prior(self, candidate: Candidate) -> float:
        raise NotImplementedError

    @cached_property
    def best(self) -> float:
        return max(self.rate(candidate) for space in self.spaces for candidate in space.grid())

    def observe(self, candidate: Candidate, rng: random.Random) -> tuple[float, float]:
        return self.rate(candidate) * math.exp(rng.gauss(0, self.noise)), 1.0


class Surface(Landscape):
    """A made-up 64-core machine. Each seed draws where the best of every knob lies, with no regard to the defaults."""

    CORES = 64
    AXES = {
        "num_workers": (64, 0, 16, 24, 32, 48, 63, 96, 128),
        "batch_size": (64, 16, 32, 128, 256),
        "prefetch": (2, 1, 4, 8),
        "persistent_workers": (True, False),
        "decoder": ("turbojpeg", "torchvision", "pillow"),
        "normalize": ("batch", "sample"),
    }

    def __init__(self, seed: int, noise: float = 0.1) -> None:
        rng, self.noise = random.Random(seed), noise
        self._libraries = {name: rng.uniform(0.7, 1.0) for name in ("torch", "deeplake", "webdataset")}
        self._choices = {
            (name, value): rng.uniform(least, 1)
            for name, least in (("decoder", 0.55), ("normalize", 0.75), ("persistent_workers", 0.85))
            for value in self.AXES[name]
        }
        # The best value of each number, and what each octave away from it costs.
        self._peaks = {
            "num_workers": (2 ** rng.uniform(4, 7), rng.uniform(0.1, 0.3)),
            "batch_size": (2 ** rng.uniform(4, 8), rng.uniform(0.01, 0.06)),
            "prefetch": (2 ** rng.uniform(0, 3), rng.uniform(0, 0.03)),
        }
        self._shifts = {(library, name): rng.gauss(0, 0.4) for library in self._libraries for name in self._peaks}
        self.spaces = [Space(LIBRARIES[name], self.AXES) for name in self._libraries]

    def rate(self, candidate: Candidate) -> float:
        if candidate.workers * candidate.prefetch * candidate.batch_size > 100_000:
            return 0.0  # out of shared memory
        rate = 30_000 * self._libraries[candidate.library]
        for name, value in candidate.settings.items():
            rate *= self._choices.get((name, value), 1)
            if name in self._peaks:
                peak, cost = self._peaks[name]
                rate /= 1 + cost * (math.log2(max(0.5, value) / peak) + self._shifts[candidate.library, name]) ** 2
        return rate

    def prior(self, candidate: Candidate) -> float:
        """What the stage costs would say on any of these machines: a worker for each core."""
        return min(max(1, candidate.workers), self.CORES)


class Recorded(Landscape):
    """A grid that bench_grid.py measured, taken as the truth."""

    noise = 0.05

    def __init__(self, file: Path) -> None:
        recorded = json.loads(file.read_text())
        library = LIBRARIES["torch"] if "decoder" in recorded["axes"] else LIBRARIES["torch"].without_image_knobs()
        self.spaces = [Space(library, {name: tuple(values) for name, values in recorded["axes"].items()})]
        self._rates = dict(zip(self.spaces[0].grid(), recorded["rates"], strict=True))
        self._costs = {name: stages.Cost(**cost) for name, cost in recorded["stages"].items()}
        self._cpus = recorded["cpus"]

    def rate(self, candidate: Candidate) -> float:
        return self._rates[candidate]

    def prior(self, candidate: Candidate) -> float:
        return stages.ceiling(self._costs, self._cpus, candidate.workers)
