"""Words every warning that a result can carry. The user docs explain each code."""

from dataclasses import dataclass

from suite.values.errors import printable

MESSAGES = {
    "library-skipped": "{library} was skipped: {reason}",
    "budget-too-short": "The budget had no room for {libraries}. Use --budget {budget} or more to include them.",
    "only-sampled": "The budget had no room to sweep all of workers, batch size and prefetch for {libraries}. "
    "Use --budget {budget} for that.",
    "secret-logged": "`mlflow run` has logged its parameters, and {option} holds a secret. Delete that run, change "
    "the secret, and from now on give it in an environment variable, such as PGPASSWORD.",
    "unconfirmed": "No time was left to measure the winner again, so its figure is one trial's and may be lucky. "
    "Use a longer --budget.",
    "interrupted": "The study was interrupted, and this is its best so far. Continue it with --resume {run_id}.",
    "skipped-files": "{count} files were skipped, such as {path} ({reason}). `suite check` names them all.",
    "small-dataset": "An epoch has only {samples} samples, so starting it weighs on every figure. "
    "These settings may not be the best for a larger dataset.",
    "exceeds-memory": "The dataset ({size}) exceeds the free memory, but the figures are for data in the page cache. "
    "Use --page-cache cold.",
    "cold-cache": "The dataset ({size}) exceeds the free memory, so its pages were evicted before each epoch. "
    "Use --page-cache warm to measure without that.",
    "decoded-too-large": "storage=decoded was not tried: the whole dataset would take {size}, and {room} is free "
    "for it. --set max_side=256 would shrink the images.",
    "shared-memory": "Only {size} of shared memory is free, which rules out some settings. "
    "Raise it, as with docker run --shm-size=8g.",
    "other-load": "Other processes used up to {share:.0%} of the CPUs during {count} of the trials. "
    "Stop them and run again for firmer figures.",
    "drift": "The machine's speed moved by {change:.0%} during the study, so search trials compare poorly. "
    "Trust only the figures that have an interval.",
    "poor-mixing": "{libraries} mixed samples too poorly to train on at some settings (under {floor} of a uniform "
    "shuffle), and those were not recommended. Larger shuffle buffers or shards mix better.",
    "memory-growth": "{growth} Long lists of Python objects in a Dataset do this, as each worker copies those that it "
    "touches. Keep them in NumPy arrays or an Arrow table.",
    "few-grey-levels": "{count} of the images, such as {path}, have 16 bits but use few of them, so 8 bits leave under "
    "64 levels. Scale them to the full range, or read them in a Dataset of your own.",
    "files-changed": "{count} of the files, such as {path}, were deleted or changed during the study. "
    "It went on without them.",
    "json-not-written": "{file} could not be written ({error}). The result is in {copy}.",
    "other-pytorch": "{library} ran on PyTorch {theirs}, the others on {ours}. Differences may come from that.",
    "tracking-pending": "MLflow could not be reached ({error}). The results are in {folder}, "
    "and the next study or `suite ui` uploads them.",
    "artifacts-not-stored": "MLflow has the figures, but its artifact store could not be written ({error}). The result "
    "and the report are in {folder}. Repair the store, and --resume {run_id} uploads them.",
    "limited-traces": "This system has no /proc, so traces lack shared memory and disk reads, and memory is RSS.",
    "uneven-shares": "To give ranks equal steps, an epoch repeated up to {padded:.0f} of its samples and left out "
    "up to {dropped:.0f}.",
    "downloads-kept": "The winner's later epochs came mostly from its cache, so its figure holds only if the dataset "
    "fits there: on the disk or, for Deep Lake, in each worker's memory. Its first epoch ran at {rate} samples/s.",
    "downloads-too-large": "Settings that reread their downloads were not recommended: the sample fits in memory, but "
    "the dataset ({size}) does not, so their figures would not hold.",
    "server-lost": "{problem} The study stopped there. Continue it with --resume {run_id}.",
    "fleet-lost": "The shared study could not be reached ({error}), so the search went on alone.",
    "left-out": "'{experiment}' was left out. {reason}",
    "repeats-missing": "The budget ended before {count} experiments had all their repeats. "
    "Continue with --resume {run_id} and a --budget.",
    "repeated-draws": "With workers, your Dataset makes the same random draws in each of them, or in each epoch. It "
    "probably holds a generator that every worker copies. Seed that in a worker_init_fn, from get_worker_info().seed.",
    "slow-data": "A batch takes about {batch}, so even the baseline and one other trial need about {least}, over the "
    "budget. Leave out --budget for a real search, or use a smaller --batch-size.",
    "no-val-recipe": "If your recipe draws at random, validation will need one of its own. Add --val-recipe.",
    "cached": "The winner stores results on disk, for later runs too. `suite cache --clear` removes them.",
    "survey-failed": "The cache and a fused Compose were not tried, as a look at your Dataset failed: {error}",
    "gpu-unusable": "This machine has a GPU ({gpu}), but {problem}, so every figure is the CPU's. Install a build of "
    "PyTorch that suits the driver. To measure on the CPU on purpose, set CUDA_VISIBLE_DEVICES to nothing.",
    "step-memory-unknown": "The winner keeps the dataset in the GPU's memory, and no model was measured beside it. "
    "Give yours as --step, or use --set storage=encoded,decoded.",
    "gpu-traces-missing": "NVML does not know the GPU that the trials used, so they have no GPU traces.",
    "prebatched": "The dataset makes its own batches, so each one counts as one sample here.",
}


@dataclass(frozen=True)
class Notice:
    code: str
    message: str


def notice(code: str, **facts: object) -> Notice:
    return Notice(code, printable(MESSAGES[code].format(**facts)))
