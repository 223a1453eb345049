"""Defines the command line. Each command imports what it needs, so that `--help` is instant."""

import errno
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from suite import __version__
from suite.values.errors import InputError, JobError
from suite.values.options import BENCH, CHECK, TUNE, Command, flags_of

if TYPE_CHECKING:
    from suite.values.result import Result

_STARTED = time.monotonic()
NO_RESULT, BAD_INPUT, INTERRUPTED = 1, 2, 130


def _options_of(command: Command) -> Callable[[Any], Any]:
    def add_to(function: Any) -> Any:
        for name, flag in reversed(flags_of(command).items()):
            spelt = f"--{name.replace('_', '-')}"
            function = click.option(spelt, metavar=flag.metavar, help=flag.help, multiple=flag.is_repeatable)(function)
        return function

    return add_to


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="dataloader-suite")
def cli() -> None:
    """Find the fastest data loader for your data on your machine."""


@cli.command()
@_options_of(TUNE)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- python train.py ARGS]")
def tune(command: tuple[str, ...], **options: Any) -> None:
    """Search each library's settings, and recommend a winner."""
    _study(TUNE, _with_script(command, options))


def _with_script(command: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    if command and options["script"]:
        raise InputError("The script is given twice. Use --script or --, not both.")
    return options | {"script": command or options["script"]}


@cli.command(name="run")
@click.option("--script", metavar="COMMAND", help="The same as giving the command after --.")
@click.argument("result")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- python train.py ARGS")
def run_script(result: str, script: str | None, command: tuple[str, ...]) -> None:
    """Run a script to its end, with the winner of a study (a result file or run id) applied to its loader."""
    from suite.script import run as running

    running.run(result, list(command), script)


@cli.command()
@_options_of(BENCH)
def bench(**options: Any) -> None:
    """Measure stated settings. Lists in --set make a grid."""
    _study(BENCH, options)


@cli.command()
@_options_of(CHECK)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- python train.py ARGS]")
def check(command: tuple[str, ...], **options: Any) -> None:
    """Check every file, and audit each library's delivery. Or check a script's loader, in half a minute."""
    given = _with_script(command, options)
    if not given["script"]:
        _study(CHECK, given)

    from suite.commands import script_check
    from suite.commands.options import parse

    _exit_with(script_check.run(parse(**given)))


def _study(command: Command, given: dict[str, Any]) -> NoReturn:
    from suite.commands.options import parse
    from suite.report import terminal
    from suite.report.terminal import Live
    from suite.tracking import client

    client.adopt()
    options = parse(**given)

    from suite.commands.data import follow
    from suite.commands.studies import run as run_study
    from suite.study.nodes import Nodes

    nodes = Nodes.of_torchrun(options)
    if nodes and nodes.rank:
        follow(nodes, options, command)
        sys.exit(0)
    result = run_study(command, options, Live(terminal.console(stderr=True)), _STARTED, nodes)
    terminal.show_result(result, terminal.console())
    _exit_with(result)


def _exit_with(result: "Result") -> NoReturn:
    if result.interrupted:
        sys.exit(INTERRUPTED)
    if any(warning.code == "json-not-written" for warning in result.warnings):
        sys.exit(BAD_INPUT)
    sys.exit(0 if result.succeeded else NO_RESULT)


@cli.command()
@click.option("--scale", metavar="SCALE", help="small (default): at most 20 minutes. full: the study's whole grid.")
@click.option("--cifar10", metavar="DATA", help="A folder of CIFAR-10, or cifar10 to download it.")
@click.option("--coco", metavar="FOLDER", help="A folder of COCO.")
@click.option("--store", metavar="URL", help="s3://bucket/prefix, for the remote experiments.")
@click.option("--libraries", metavar="A,B", help="Default: those of the study's seven that are installed.")
@click.option("--budget", metavar="TIME", help="Wall time of the whole command. Default for small: 19m.")
@click.option("--json", metavar="FILE", help="Write the result here too.")
@click.option("--seed", metavar="N", help="Of the samples and their order. Default: 0.")
@click.option("--resume", metavar="RUN_ID", help="Continue a run that was interrupted.")
def paper(**given: Any) -> None:
    """Run the experiments of the published study."""
    from suite.report import terminal
    from suite.report.terminal import Live
    from suite.tracking import client

    client.adopt()

    from suite.paper import report, run

    result = run.run(given, Live(terminal.console(stderr=True)), _STARTED)
    report.show(result, terminal.console())
    _exit_with(result)


@cli.command()
def libraries() -> None:
    """List the libraries, with their state, knobs and abilities."""
    from suite.commands import inventory
    from suite.report import terminal

    terminal.show_table(inventory.libraries(), terminal.console())


@cli.command()
@click.argument("names", nargs=-1, required=True)
@click.option("--repair", is_flag=True, help="Install it again, if it is there but broken.")
def install(names: tuple[str, ...], repair: bool) -> None:
    """Install libraries by name, or `all`."""
    from suite.catalog.libraries import LIBRARIES
    from suite.runner import environments
    from suite.values.errors import check_known

    wanted = [part for name in names for part in name.lower().split(",")]
    if wanted == ["all"]:
        wanted = [name for name, library in LIBRARIES.items() if not environments.why_it_cannot_be_installed(library)]
    check_known("library", wanted, LIBRARIES)
    for name in wanted:
        environments.install(LIBRARIES[name], repair)
        click.echo(f"{name} {environments.version(LIBRARIES[name])} is ready.")


@cli.command()
@click.option("--data", default="random", help="As given to tune.")
@click.option("--layout", help="As given to tune.")
@click.option("--columns", help="As given to tune.")
@click.option("--json", "file", type=click.Path(dir_okay=False, path_type=Path), help="Write the result here.")
def best(data: str, layout: str | None, columns: str | None, file: Path | None) -> None:
    """Show the stored winner for this machine and data."""
    from suite.commands.best import recall
    from suite.commands.options import writable
    from suite.report import prose, terminal
    from suite.system.cache import write_json
    from suite.values.result import to_document

    result, changes = recall(data, layout, columns)
    screen = terminal.console()
    screen.print(f"Run {result.run_id}, {result.created[:10]}, of {prose.dataset_text(result)}")
    terminal.show_answer(result, screen)
    if changes:
        screen.print(
            f"\nThis result is stale: {'; '.join(changes)}. Run `suite tune` again.", style="yellow", soft_wrap=True
        )
    if file:
        write_json(Path(writable(file)), to_document(result) | {"stale": changes})


@cli.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option("--html", "page", type=click.Path(dir_okay=False, path_type=Path), help="Write the comparison as a page.")
@click.option(
    "--fail-below",
    type=click.FloatRange(0, min_open=True),
    metavar="RATIO",
    help="Exit 1 if a later winner is below this share of the first.",
)
def compare(runs: tuple[str, ...], page: Path | None, fail_below: float | None) -> None:
    """Compare studies, by run id or result file, with the first."""
    from suite.commands.options import writable
    from suite.report import comparison, html, terminal
    from suite.tracking import history
    from suite.values.result import with_winner

    if len(runs) < 2:
        raise InputError("Give two or more studies to compare, as run ids or result files.")
    compared = comparison.entries([(run, *with_winner(history.read(run), run)) for run in runs])
    for sentence in comparison.sentences(compared):
        terminal.console().print(sentence, style="bold", soft_wrap=True)
    for table in comparison.tables(compared):
        terminal.show_table(table, terminal.console())
    if page:
        Path(writable(page)).write_text(html.comparison_page(compared), encoding="utf-8")
    lowest = min(entry.ratio for entry in compared[1:])
    if fail_below and lowest < fail_below:
        click.echo(f"Regression: {lowest:.2f} of the first study's rate is below {fail_below:g}.", err=True)
        sys.exit(NO_RESULT)


@cli.command()
@click.argument("run_id", required=False)
@click.option("--port", default=5000, type=click.IntRange(1, 65535), show_default=True)
def ui(run_id: str | None, port: int) -> None:
    """Start the MLflow UI on a study's leaderboard (default: the newest)."""
    from suite.tracking.ui import serve

    serve(run_id, port, lambda link: click.echo(f"Leaderboard: {link}"))


@cli.command()
@click.option("--clear", is_flag=True, help="Remove converted data, remembered calls and pickles. Studies stay.")
def cache(clear: bool) -> None:
    """List converted data, or clear it."""
    from suite.commands import inventory
    from suite.report import terminal
    from suite.system import cache as folder

    if clear:
        folder.clear()
    terminal.show_table(inventory.cached(), terminal.console())


def _interrupt(signal_number: int, frame: object) -> None:
    """Interrupts only once: `mlflow run` follows SIGINT with SIGTERM, which must not cut the result short."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        cli(prog_name="suite", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except (InputError, JobError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else NO_RESULT)
    except OSError as error:
        if error.filename is None and error.errno != errno.ENOSPC:
            raise
        click.echo(f"Error: {error}. Check that place, and its permissions and free space.", err=True)
        sys.exit(BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
