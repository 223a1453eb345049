"""The search against no search, random search, TPE and Optuna's Gaussian process, at equal time.

Every method leaves the same share of its time to the same confirmation of its leaders.
With --studies, it runs real studies in a row instead, and times what they recommend against the best of a grid.
"""

import argparse
import math
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

from suite.search import confirm
from suite.system.machine import usable_cpus
from suite.tracking.runs import name_of
from suite.values import stats
from suite.values.spec import Candidate

import harness
from simulation import Landscape, Recorded, SimulatedBench, Surface, confirmed, recommend

GRIDS = Path(__file__).with_name("grids")
Method = Callable[[Landscape, SimulatedBench, int], Candidate]


def by_suite(landscape: Landscape, bench: SimulatedBench, seed: int) -> Candidate:
    return recommend(bench, landscape.spaces, landscape.prior, seed)


def without_search(landscape: Landscape, bench: SimulatedBench, seed: int) -> Candidate:
    return confirmed(bench, [space.starts()[0] for space in landscape.spaces])


def by_optuna(sampler: type[BaseSampler], landscape: Landscape, bench: SimulatedBench, seed: int) -> Candidate:
    """It starts from the same first guesses as the suite."""
    spaces = {space.library.name: space for space in landscape.spaces}
    axes = landscape.spaces[0].axes
    ordered = {name: sorted(values) for name, values in axes.items() if type(values[0]) is int}

    def objective(trial: optuna.Trial) -> float:
        space = spaces[trial.suggest_categorical("library", list(spaces))]
        settings = {name: values[trial.suggest_int(name, 0, len(values) - 1)] for name, values in ordered.items()}
        settings |= {name: trial.suggest_categorical(name, axes[name]) for name in axes if name not in ordered}
        return bench.measure(space.candidate(settings), "search").rate

    trials = int((1 - confirm.SHARE) * bench.remaining())
    options = {} if sampler is RandomSampler else {"n_startup_trials": min(10, trials // 2)}
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=seed, **options))
    first = {name: ordered[name].index(values[0]) if name in ordered else values[0] for name, values in axes.items()}
    for name in spaces:
        study.enqueue_trial(first | {"library": name})
    study.optimize(objective, trials)
    fastest_first = sorted(bench.trials, key=lambda trial: -trial.rate)
    return confirmed(bench, list(dict.fromkeys(trial.candidate for trial in fastest_first if trial.rate)))


METHODS: dict[str, Method] = {
    "suite": by_suite,
    "GPSampler": partial(by_optuna, GPSampler),
    "TPE": partial(by_optuna, TPESampler),
    "random": partial(by_optuna, RandomSampler),
    "no search": without_search,
}


def compare(title: str, landscapes: list[Landscape], trials: int, methods: list[str]) -> None:
    print(f"{title}, in the time of {trials} trials")
    for name in methods:
        shares = [
            landscape.rate(METHODS[name](landscape, SimulatedBench(landscape.observe, trials, 1.0, seed), seed))
            / landscape.best
            for seed, landscape in enumerate(landscapes)
        ]
        near = f"within 5% in {len([share for share in shares if share >= 0.95])} of {len(shares)}"
        print(
            f"  {name:10} median {statistics.median(shares):.1%} of the best, worst {min(shares):.1%}, {near}",
            flush=True,
        )


def share_of_ties(studies: int) -> float:
    twins = [Candidate("torch", {"batch_size": 64, "num_workers": workers}) for workers in (2, 3)]
    ties = 0
    for seed in range(studies):
        rounds = 2 + seed % 9
        bench = SimulatedBench(lambda _, rng: (1000 * math.exp(rng.gauss(0, 0.1)), 1.0), 2 * rounds, 1.0, seed)
        confirm.confirm(bench, twins)
        ties += bool(confirm.choose(confirm.repeats(bench.trials), bench.cost)[1])
    return ties / studies


def time_studies(count: int, libraries: str, repeats: int) -> None:
    data, winners = harness.photographs(3000), []
    for _ in range(count):
        result = harness.suite("tune", "--data", data, "--libraries", libraries)
        winners.append(Candidate(result["best"]["library"], result["best"]["settings"]))
        print(f"{result['seconds']:.0f} s: {name_of(winners[-1])}")
        for effect in result["knobs"]:
            whose, margin = "plain" if effect["plain"] else effect["library"], max(h / low for low, h in effect["ci95"])
            found = f"{effect['finding']:8} {effect['ratio']:.2f}× ± {math.sqrt(margin) - 1:.0%}"
            print(f"  {whose:11}{effect['knob']:12}{found}", flush=True)
    cpus, usual = usable_cpus(), max(winners, key=winners.count)
    points = product((cpus, math.ceil(1.5 * cpus), 2 * cpus), (32, 64, 128, 256), (2, 4))
    grid = [usual.changed(num_workers=workers, batch_size=size, prefetch=ahead) for workers, size, ahead in points]
    with harness.Lab() as lab:
        screened = {}
        for candidate in grid:
            screened[candidate] = _whole_epochs(lab, data, candidate)()
            lab.dismiss()
        # The best of a noisy grid is lucky, so its leaders are timed again beside the recommended settings.
        leaders = sorted(grid, key=screened.__getitem__)[-3:]
        contenders = {candidate: _whole_epochs(lab, data, candidate) for candidate in dict.fromkeys(winners + leaders)}
        rates = harness.interleaved(contenders, repeats)
    best = max(rates, key=lambda candidate: stats.centre(rates[candidate]))
    for candidate, own in rates.items():
        low, high = stats.paired_interval(own, rates[best]) or (1, 1)
        share = f"{stats.centre(own) / stats.centre(rates[best]):.0%} ({low:.0%} to {high:.0%}) of the best"
        print(f"{share}, recommended {winners.count(candidate)} times: {name_of(candidate)}")


def _whole_epochs(lab: harness.Lab, data: str, candidate: Candidate) -> Callable[[], float]:
    arguments = {"data": data, "library": candidate.library, "settings": candidate.settings}
    one_epoch = lab.contender("harness:datamodule_epochs", candidate.library, **arguments)

    def second_of_two() -> float:
        one_epoch()  # a loader that runs ahead has filled its queue while it waited for its turn
        return one_epoch()

    return second_of_two


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument("--machines", type=int, default=20)
    parser.add_argument("--trials", type=int, default=60, help="each method's time on a simulated machine")
    parser.add_argument("--studies", type=int, default=0, help="real ones to run, on 3,000 photographs")
    parser.add_argument("--libraries", default="torch,deeplake,webdataset", help="of those studies")
    parser.add_argument("--repeats", type=int, default=15, help="of the whole epochs that time their winners")
    arguments = parser.parse_args()
    if arguments.studies:
        time_studies(arguments.studies, arguments.libraries, arguments.repeats)
        return
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    compare("Simulated machines", list(map(Surface, range(arguments.machines))), arguments.trials, arguments.methods)
    for file in sorted(GRIDS.glob("*.json")):
        grid = Recorded(file)
        compare(
            f"The recorded grid of {file.stem}", [grid] * 10, round(len(grid.spaces[0].grid()) / 10), arguments.methods
        )
    print(f"Identical candidates are called a tie in {share_of_ties(1000):.1%} of 1,000 studies")


if __name__ == "__main__":
    main()
