"""The answer as code."""

from suite.adapters.catalog import KNOBS
from suite.loading import knobs
from suite.report.prose import rate_text
from suite.system import references
from suite.values.result import Row, StudyResult
from suite.values.spec import Candidate, Settings

_ARGUMENTS = {
    knobs.BATCH_SIZE.name: "batch_size",
    knobs.WORKERS.name: "num_workers",
    knobs.PREFETCH.name: "prefetch_factor",
    knobs.PERSISTENT.name: "persistent_workers",
    knobs.PIN_MEMORY.name: "pin_memory",
    knobs.IN_ORDER.name: "in_order",
}
_LUCK = 0.75  # a single trial may be this far above the truth


def is_plain(candidate: Candidate) -> bool:
    """Whether DataLoader's own arguments say all of it."""
    others = {name: value for name, value in candidate.settings.items() if name not in _ARGUMENTS}
    return candidate.library == "torch" and others.items() <= plain_values().items()


def plain_values() -> Settings:
    return {name: knob.default for name, knob in KNOBS.items() if name not in _ARGUMENTS} | knobs.STOCK_PIPELINE


def code(result: StudyResult) -> str:
    if result.best is None:
        return ""
    file, is_missing = result.options.json, any(warning.code == "json-not-written" for warning in result.warnings)
    target = repr(file if file and not (is_missing or file.startswith("/dev/")) else result.run_id)
    if result.dataset.task:
        return f"import suite\ntrainer.fit(model, datamodule=suite.load({target}))"
    lines = _plain_answer(result, result.best)
    if not result.best.is_baseline:
        lines += [f"# With the suite, {rate_text(result.best)} samples/s:", "import suite", _suite_line(result, target)]
    return "\n".join(lines)


def _suite_line(result: StudyResult, target: str) -> str:
    dataset = result.dataset
    if dataset.own_settings and not dataset.is_lightning:
        return f"loader = suite.load({target}, loader).train_dataloader()"
    is_named = not (dataset.name.startswith(references.PICKLED) or result.options.script)
    loaded = f"suite.load({target}{'' if is_named else ', your_data'})"
    return (
        f"trainer.fit(model, datamodule={loaded})" if dataset.is_lightning else f"loader = {loaded}.train_dataloader()"
    )


def _plain_answer(result: StudyResult, best: Row) -> list[str]:
    rows = [row for row in result.leaderboard if row.allowed and is_plain(row.candidate)]
    row = best if best in rows else max(rows, key=_surely_reached, default=None)
    if row is None or _is_their_own(row, result):
        return []
    where = f"At {result.dataset.built_at}, give" if result.dataset.built_at else "Give"
    return [
        f"# With plain PyTorch, {rate_text(row)} samples/s. {where} the DataLoader:",
        arguments(row.candidate, result),
    ]


def _surely_reached(row: Row) -> float:
    return row.ci95[0] if row.ci95 else _LUCK * row.rate


def _is_their_own(row: Row, result: StudyResult) -> bool:
    own = result.dataset.own_settings or {}
    return all(own.get(name) == value for name, value in row.settings.items() if name in _ARGUMENTS)


def arguments(candidate: Candidate, result: StudyResult) -> str:
    """All that the rate depends on, and whatever would contradict it."""
    settings, own = dict(candidate.settings), result.dataset.own_settings or {}
    if not candidate.workers and own.get(knobs.WORKERS.name):
        settings |= {knobs.PREFETCH.name: None, knobs.PERSISTENT.name: False}  # type: ignore[dict-item]
    for name in (knobs.BATCH_SIZE.name, knobs.IN_ORDER.name):  # these stay, unless they were tuned
        if settings.get(name) == own.get(name, True):
            del settings[name]
    return ", ".join(f"{argument}={settings[name]}" for name, argument in _ARGUMENTS.items() if name in settings)
