"""Runs `suite check` on a script. It is no study: it stores nothing but its --json."""

import time
from contextlib import closing
from pathlib import Path

from suite.commands.data import open_data
from suite.commands.studies import sole_use_of_machine
from suite.report import script_check, terminal
from suite.report.terminal import Live
from suite.runner.runner import Runner
from suite.script import capturing, check
from suite.system import cache
from suite.system.machine import detect_machine
from suite.user_loader.study import ObjectData
from suite.values.errors import InputError
from suite.values.options import Options
from suite.values.result import StudyResult, to_document


def run(options: Options) -> StudyResult:
    if misplaced := [name for name in ("set", "keep", "resume", "samples") if getattr(options, name)]:
        raise InputError(f"A script is checked as it stands. Leave out --{misplaced[0]}, or use `suite tune`.")
    started, machine, live = time.monotonic(), detect_machine(), Live(terminal.console(stderr=True))
    with (
        closing(live),
        capturing.supervising(options, live) as script,
        closing(Runner(machine)) as runner,
        sole_use_of_machine(live),
    ):
        found = capturing.capture(script, options, live, wants_others=False)
        data = open_data(capturing.study_options(options, found, live), machine)
        assert found.script and isinstance(data, ObjectData)
        result = check.check(data, found.script, runner, found.first_asked + (options.budget or check.SECONDS))
    result.seconds = time.monotonic() - started
    screen = terminal.console()
    screen.print(f"\n{result.verdict}", style="bold", soft_wrap=True)
    for line in script_check.explanation(result, found.script):
        screen.print(line, soft_wrap=True)
    terminal.show_warnings(result, screen)
    if options.json:
        cache.write_json(Path(options.json), to_document(result))
    return result
