"""The causes of slow loading: measured on loaders with one planted in each, and worded from recorded trials."""

import math
import os
import random
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from suite.catalog.libraries import LIBRARIES
from suite.report import causes, figures
from suite.study import diagnosis
from suite.trial.messages import MeasureStages
from suite.user_loader.profiling import lines
from suite.values import stages
from suite.values.machine import Machine
from suite.values.result import Row
from suite.values.spec import ObjectWorkload
from suite.values.stages import Cause, Cost, HotFunction, Profile

from helpers import PLUGINS

SLOW = PLUGINS / "slow_loaders.py"
two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def examine(runner, name):
    candidate = LIBRARIES["torch"].without_image_knobs().candidate({"batch_size": 8})
    return runner.ask(MeasureStages(ObjectWorkload(f"{SLOW}:{name}"), candidate))


def marked(comment):
    (number,) = (number for number, text in enumerate(SLOW.read_text().splitlines(), 1) if text.endswith(comment))
    return f"{SLOW.name}:{number}"


def kinds(profile):
    """Without what follows from the cores that the tests were given."""
    return [cause.kind for cause in profile.causes if cause.cores != len(os.sched_getaffinity(0))]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "stage", "comment"),
    [
        ("slow_sampler", "sampler", "# draws"),
        ("slow_wrapper", "wrapper", "# wraps"),
        ("slow_shuffle", "sampler", "# shuffles"),
        ("slow_subclass", "wrapper", "# overrides"),
    ],
)
def test_work_in_the_training_process_is_a_stage_with_its_line(runner, name, stage, comment):
    profile = examine(runner, name)
    assert stages.slowest_loading_stage(profile.stages) == stage
    assert profile.hottest[0].place == marked(comment) and kinds(profile) == []


@pytest.mark.full
def test_pandas_is_named_with_its_line(runner):
    profile = examine(runner, "Rows")
    assert kinds(profile) == ["pandas"] and profile.causes[0].place == marked("# looks up")
    assert profile.hottest[0].libraries == ["pandas"]


@pytest.mark.full
def test_a_large_chunk_is_named_and_a_fitting_one_is_not(runner, tmp_path):
    large = examine(runner, f"Chunks('{tmp_path}/large.h5', 2000)")
    assert kinds(large) == ["excess_reading"]
    assert (large.causes[0].place, large.causes[0].libraries) == (marked("# unpacks"), ["h5py"])
    assert large.causes[0].read_bytes == pytest.approx(2000 * 64 * 8, rel=0.2)
    assert kinds(examine(runner, f"Chunks('{tmp_path}/fitting.h5', 1)")) == []


@pytest.mark.full
@two_cores
@pytest.mark.parametrize(("name", "pool"), [("blas_threads", "BLAS"), ("openmp_threads", "OpenMP")])
def test_threads_in_a_worker_are_named_by_their_pool(runner, name, pool):
    profile = examine(runner, name)
    assert profile.thread_pools == [pool] and kinds(profile) == ["threads"]


@pytest.mark.full
@two_cores
def test_workers_on_one_core_are_named(runner):
    assert examine(runner, "pinned").causes == [Cause("affinity", cores=1)]


@pytest.mark.full
@two_cores
def test_nothing_is_named_where_nothing_was_planted(runner):
    profile = examine(runner, "innocent")
    assert profile.causes == [] and profile.thread_pools == [] and "wrapper" not in profile.stages


def test_the_limit_reaches_a_library_that_is_imported_before_or_after_it():
    pools = "print({pool['num_threads'] for pool in threadpoolctl.threadpool_info()})"
    for steps in ("import numpy; limit(1)", "limit(1); import numpy"):
        code = f"import threadpoolctl; from suite.system.thread_pools import limit; {steps}; {pools}"
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{1}"


def costliest(costs):
    line = max(costs.by_line(), key=costs.by_line().get)
    return lines.description(line), lines.libraries(line, costs)


def test_an_operator_is_charged_to_its_own_line():
    def work(matrix=np.ones((200, 200), dtype=int)):  # noqa: B008
        product = matrix @ matrix
        return math.sqrt(product[0, 0])

    text, libraries = costliest(lines.time_lines(work, 0.05, []))
    assert text.endswith("product = matrix @ matrix") and libraries == ["numpy"]


def test_a_loop_in_python_is_not_overstated_by_watching_it():
    def loop():
        total = 0
        for number in range(50_000):
            total += number

    def work():
        loop()
        time.sleep(5 * alone)  # a trace would make the loop take longer than this

    started = time.thread_time()
    loop()
    alone = time.thread_time() - started
    assert "sleep" in costliest(lines.time_lines(work, 0.1, []))[0]


def test_a_line_is_shown_without_its_strings_and_its_comment():
    def work():
        time.sleep(0.01 * len(["hunter2", 'it\'s # "x"']))  # token: hunter3  # fmt: skip

    assert costliest(lines.time_lines(work, 0.01, []))[0].endswith('time.sleep(0.01 * len(["…", "…"]))')


CPUS = 8
MACHINE = Machine(CPUS, CPUS, "cpu", 2**36, 2**35, 2**34, 2**20, (), "Linux", "host")
LINE = HotFunction("__getitem__ (data.py:7): x = decode(path)", 0.75, "data.py:7", ["PIL"])


def computing(**milliseconds):
    costs = {"read": 0, "getitem": 0.01, "collate": 0.01} | milliseconds
    return {name: Cost(cost / 1000, 0 if name in ("read", "step") else cost / 1000) for name, cost in costs.items()}


def row(rate, workers=CPUS, cores=1, busy=None, **settings):
    metrics = {"cpu_s_per_1000": 1000 * cores / rate} | ({"utilisation": busy} if busy else {})
    return Row("torch", {"num_workers": workers} | settings, samples_per_s=rate, metrics=metrics)


def explain(costs, baseline, best=None, others=(), hazards=(), **found):
    """The diagnosis, and what is said of it."""
    best = best or baseline
    baseline.is_baseline, best.role = True, "winner"
    workload = SimpleNamespace(population=10**6, local_ranks=1, nodes=1)
    data = SimpleNamespace(profile=Profile(costs, 1, **found), share=MACHINE, workload=workload)
    data.baseline, data.ceiling = baseline.candidate, lambda workers, *_: stages.ceiling(costs, CPUS, workers)
    data.stages_of = lambda library, candidate, runner: None if candidate.settings.get("cache") else costs
    study = SimpleNamespace(data=data, library=lambda name: None, measurer=SimpleNamespace(runner=None))
    diagnosed = diagnosis.diagnose(study, best, baseline, measure=True)
    result = SimpleNamespace(
        diagnosis=diagnosed, baseline=baseline, machine=MACHINE, leaderboard=[best, baseline, *others]
    )
    result.trials, result.worker_hazards = result.leaderboard, list(hazards)
    result.script, result.options = None, SimpleNamespace(ranks=1)
    return diagnosed, "\n".join(causes.lines(result, best, figures.of(result, best)))


def test_a_sampler_is_the_bottleneck_once_workers_share_the_rest():
    costs = computing(sampler=1, getitem=3)
    found, text = explain(costs, row(950, cores=4))
    assert found.bottleneck == "sampler" and "Your sampler takes 25%" in text and "at most 2.7× as fast" in text
    assert explain(costs, row(245, workers=0))[0].bottleneck == "getitem"


def test_a_step_that_is_nearly_always_busy_is_the_bottleneck():
    pandas = Cause("pandas", 0.002, "data.py:7")
    found, text = explain(computing(getitem=3, step=5), row(188, busy=0.94), hottest=[LINE], causes=[pandas])
    assert found.bottleneck == "step" and "no loader could gain more than 6%" in text
    assert "data.py" not in text and "pandas" not in text


def test_a_remedy_that_was_tried_is_not_offered_again():
    costs, tried = computing(getitem=4), row(1000, cache=True)
    assert "cache=true" not in explain(costs, row(1900), hottest=[LINE])[1]
    assert "has tried cache=true" in explain(costs, row(1900), others=[tried], hottest=[LINE])[1]
    assert "cheaper" not in explain(costs, row(500), row(1900, cache=True), hottest=[LINE])[1]
    threads = [Cause("threads", libraries=["BLAS"])]
    assert "Limit them" in explain(costs, row(500), causes=threads)[1]
    text = explain(costs, row(500), row(1900, worker_threads=1), causes=threads)[1]
    assert "The winner limits them" in text and "Limit them" not in text


def test_more_workers_are_advised_only_where_the_study_has_left_that_open():
    costs, waits = computing(read=10, getitem=0.1), [Cause("read", 0.01)]
    for found in ({}, {"causes": waits}):
        assert "more workers" in explain(costs, row(190, workers=2), **found)[1]
        assert "more workers" not in explain(costs, row(190, workers=2), hazards=["a cache of its own"], **found)[1]
        assert "more workers" not in explain(costs, row(190, workers=2), others=[row(150, workers=3)], **found)[1]


def test_a_cure_that_the_winner_outdoes_is_not_advised():
    pandas = [Cause("pandas", 0.002, "data.py:7")]
    _, text = explain(computing(getitem=4), row(1900), row(30_000, cache=True), causes=pandas)
    assert "at most 2.0× as fast, which the winner already is" in text and "NumPy arrays" not in text


def test_waiting_that_the_winners_workers_hide_needs_no_cure():
    _, text = explain(computing(read=9, getitem=1), row(200, workers=2), row(7800, workers=96, cores=CPUS))
    assert "storage" in text and "next to nothing" in text and "local disk" not in text


def test_workers_on_one_core_matter_only_if_they_compute():
    held = [Cause("affinity", cores=1)]
    assert "one core of the 8" in explain(computing(getitem=4), row(240), causes=held)[1]
    assert "affinity" not in explain(computing(read=40), row(195, cores=0.1), causes=held)[1]


def test_no_gain_exceeds_what_the_step_allows_or_removes_more_than_its_share():
    draw = random.Random(0)
    for _ in range(300):
        costs = computing(**{name: draw.expovariate(1) for name in ("read", "getitem", "collate", "wrapper", "step")})
        workers = draw.choice([0, 1, 4, 32])
        rate = stages.ceiling(costs, CPUS, workers) * draw.uniform(0.5, 1)
        seconds = costs["getitem"].wall * draw.random()
        trial = row(rate, workers, rate * stages.cpu_seconds(costs), busy=rate * costs["step"].wall)
        found, _ = explain(costs, trial, causes=[Cause("pandas", seconds)])
        for cause in found.causes:
            assert 1 <= cause.most_gain <= 1.0001 / trial.metrics["utilisation"]
            if workers == 0:  # Amdahl's law
                assert cause.most_gain <= 1.0001 / (1 - cause.seconds * stages.ceiling(costs, CPUS, 0))
