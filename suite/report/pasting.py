"""Writes the answer as code for the user to paste."""

import shlex
from dataclasses import replace

from suite.report import plain
from suite.report.plain import ARGUMENTS, Arguments
from suite.report.prose import rate_text
from suite.system import references
from suite.values import units
from suite.values.result import Row, StudyResult
from suite.values.script import TRAINING_ARGUMENTS, LoaderKey, ScriptLoader, ScriptResult


def code(result: StudyResult) -> str:
    if result.best is None:
        return ""
    file, is_missing = result.options.json, any(warning.code == "json-not-written" for warning in result.warnings)
    target = file if file and not (is_missing or file.startswith("/dev/")) else result.run_id
    if result.dataset.task:
        return f"import suite\ntrainer.fit(model, datamodule=suite.load({target!r}))"
    if result.options.script:
        return "\n".join(_for_a_script(result, result.best, target))
    lines = _plain_answer(result, result.best)
    if not result.best.is_baseline:
        lines += [f"# With the suite, {rate_text(result.best)} samples/s:", "import suite", _suite_line(result, target)]
    return "\n".join(lines)


def _for_a_script(result: StudyResult, best: Row, target: str) -> list[str]:
    script = result.script
    changed = [other for other in script.others if other.changes] if script else []
    lines = []
    if changed or not best.is_baseline:
        lines += ["# With no edit:", shlex.join(["suite", "run", target, "--", *result.options.script])]
    if not (script and script.overruled):
        lines += _plain_answer(result, best)
    if script and changed:
        lines += _for_other_loaders(result, script, changed)
    if not (best.is_baseline or (script and not script.may_load_in_place)):
        lines += ["# Or with the suite, in the script:", "import suite", _suite_line(result, target)]
    return lines


def _for_other_loaders(result: StudyResult, script: ScriptResult, changed: list[ScriptLoader]) -> list[str]:
    """Give the changes for the other loaders, but through no option that also reaches the training loader."""
    if script.takes_training_arguments and not (result.best and result.best.is_baseline):
        return []
    lines = []
    for other in changed:
        flags = {name: flag for name, flag in other.flags.items() if flag not in script.training.flags.values()}
        opening = f"# For the loader at {other.key.describe()}."
        lines += _instructions(opening, dict(other.changes), replace(other, flags=flags), result)
    return lines


def _suite_line(result: StudyResult, target: str) -> str:
    dataset = result.dataset
    if dataset.own_settings and not dataset.is_lightning:
        return f"loader = suite.load({target!r}, loader).train_dataloader()"
    is_named = not (dataset.name.startswith(references.PICKLED) or result.options.script)
    loaded = f"suite.load({target!r}{'' if is_named else ', your_data'})"
    return (
        f"trainer.fit(model, datamodule={loaded})" if dataset.is_lightning else f"loader = {loaded}.train_dataloader()"
    )


def _plain_answer(result: StudyResult, best: Row) -> list[str]:
    training = result.script.training if result.script else ScriptLoader(LoaderKey(result.dataset.built_at))
    row = plain.best_row(result)
    if row is None or _is_their_own(row, result):
        return []
    rate = rate_text(row)
    if row is best and result.script and result.script.tuned_samples_per_s and not result.script.new_iterator_at:
        rate = units.rate(result.script.tuned_samples_per_s)
    return _instructions(
        f"# With plain PyTorch, {rate} samples/s.", plain.arguments(row.candidate, result), training, result
    )


def _instructions(opening: str, arguments: Arguments, loader: ScriptLoader, result: StudyResult) -> list[str]:
    """Word a change in the script's own terms: its options, else its TrainingArguments, else the line that builds the
    loader.
    """
    options = [
        f"{loader.flags[name]}{value}"
        for name, value in arguments.items()
        if name in loader.flags and value is not None
    ]
    rest = {name: value for name, value in arguments.items() if name not in loader.flags or value is None}
    if (options or loader.built_by) and result.script and loader is result.script.training:
        rest = plain.only_changed(rest, result)  # so that an option of the script can be the whole answer
    if result.script and result.script.takes_training_arguments:
        where = "give TrainingArguments"
        rest = {TRAINING_ARGUMENTS.get(name, f"dataloader_{name}"): value for name, value in rest.items()}
    elif loader.built_by:
        where = f"at {loader.key.built_at}, give {loader.built_by}"
        rest = {loader.keywords[name]: value for name, value in rest.items() if name in loader.keywords}
        if not (options or rest):
            return []
    else:
        where = f"at {loader.key.built_at}, give the DataLoader" if loader.key.built_at else "give the DataLoader"
    keywords = plain.keywords(rest)
    if not options:
        return [f"{opening} {where[0].upper()}{where[1:]}:", keywords]
    return [f"{opening} Give the script:", " ".join(options), *([f"# And {where}:", keywords] if rest else [])]


def _is_their_own(row: Row, result: StudyResult) -> bool:
    present = result.dataset.own_settings or {}
    return all(present.get(name) == value for name, value in row.settings.items() if name in ARGUMENTS)
