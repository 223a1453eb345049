"""The search on simulated 64-core machines with 10% noise, against random search and plain TPE at equal time."""

import argparse
import math
import random
import statistics

import optuna

from suite.search import confirm
from suite.values.spec import Candidate

from simulation import SimulatedBench, Surface, recommend


def by_suite(surface: Surface, trials: int, seed: int) -> Candidate:
    return recommend(SimulatedBench(surface.observe, 3.0 * trials, 3.0, seed), surface.spaces, surface.prior, seed)


def by_optuna(surface: Surface, trials: int, seed: int, sampler: optuna.samplers.BaseSampler) -> Candidate:
    spaces, rng = {space.library.name: space for space in surface.spaces}, random.Random(seed)
    asked = []

    def objective(trial: optuna.Trial) -> float:
        space = spaces[trial.suggest_categorical("library", list(spaces))]
        settings = {}
        for name, values in space.axes.items():
            if type(values[0]) is int:  # as an index, so that TPE knows their order
                settings[name] = sorted(values)[trial.suggest_int(name, 0, len(values) - 1)]
            else:
                settings[name] = trial.suggest_categorical(name, values)
        asked.append(space.candidate(settings))
        return surface.observe(asked[-1], rng)[0]

    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, trials)
    return asked[study.best_trial.number]


def share_of_ties(studies: int) -> float:
    twins = [Candidate("torch", {"batch_size": 64, "num_workers": workers}) for workers in (2, 3)]
    ties = 0
    for seed in range(studies):
        rounds = 2 + seed % 9
        bench = SimulatedBench(lambda _, rng: (1000 * math.exp(rng.gauss(0, 0.1)), 1.0), 2 * rounds, 1.0, seed)
        confirm.confirm(bench, twins)
        ties += bool(confirm.choose(confirm.repeats(bench.trials), bench.cost)[1])
    return ties / studies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machines", type=int, default=30)
    parser.add_argument("--trials", type=int, default=100, help="each method's time, in trials")
    arguments = parser.parse_args()
    shares: dict[str, list[float]] = {"suite": [], "plain TPE": [], "random": []}
    for seed in range(arguments.machines):
        surface = Surface(seed)
        shares["suite"].append(surface.rate(by_suite(surface, arguments.trials, seed)) / surface.best)
        for name, sampler in (("plain TPE", optuna.samplers.TPESampler), ("random", optuna.samplers.RandomSampler)):
            shares[name].append(
                surface.rate(by_optuna(surface, arguments.trials, seed, sampler(seed=seed))) / surface.best
            )
    print(f"{arguments.trials} trials on a grid of {sum(len(space.grid()) for space in surface.spaces)} settings")
    for name, own in shares.items():
        near = sum(share >= 0.95 for share in own)
        print(
            f"{name:10} median {statistics.median(own):.1%} of the best, worst {min(own):.1%},",
            f"within 5% in {near} of {len(own)}",
        )
    print(f"Identical candidates are called a tie in {share_of_ties(1000):.1%} of 1,000 studies")


if __name__ == "__main__":
    main()
