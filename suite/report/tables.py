"""The tables that the terminal and the HTML page share, as text."""

from typing import NamedTuple

from suite import stats, units
from suite.report import prose
from suite.spec import Json
from suite.tasks import step_names


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    highlight: int | None = None
    note: str = ""

    def without(self, *headers: str) -> "Table":
        """Without these columns, and without any that is empty."""
        kept = [
            column
            for column, header in enumerate(self.headers)
            if header not in headers and any(row[column] for row in self.rows)
        ]
        titles, *rows = ([row[column] for column in kept] for row in [self.headers, *self.rows])
        return self._replace(headers=titles, rows=rows)


NUMERIC = {
    *("samples/s", "× base", "mixing", "step busy", "CPU-s/1k", "memory", "batch", "ms/sample", "pixel error", "ratio"),
    *("samples", "filter", "first epoch", "fetched", "later epochs", "each fetched", "slowdown"),
    *("default", "ranks", "remote", "default with model", "ranks with model", "filter with model", "remote with model"),
    *("total", "waiting", "computing", "loss", "accuracy", "to target"),
}


def of_result(result: Json) -> list[Table]:
    if result["command"] == "check":
        tables = [_audit(result), _skipped(result)]
    else:
        tables = [
            _leaderboard(result, "encoded"),
            _leaderboard(result, "decoded"),
            _by_batch_size(result),
            _remote(result),
            _training(result),
            _failures(result),
        ]
    return [table.without() for table in tables if table.rows]


def _leaderboard(result: Json, storage: str) -> Table:
    rows = [row for row in result["leaderboard"] if row["settings"].get("storage", "encoded") == storage]
    headers = [
        "",
        "library",
        "settings",
        "samples/s",
        "× base",
        "step busy",
        "filter",
        "mixing",
        "CPU-s/1k",
        "memory",
        "conversion",
    ]
    title = "Leaderboard" if storage == "encoded" else "Leaderboard: pixels decoded ahead of time"
    winner = next((index for index, row in enumerate(rows) if row["role"] == "winner"), None)
    single = any(row["ci95"] is None for row in rows)
    note = "± is a 95% interval over fresh repeats." + (" A figure without one is a single trial." if single else "")
    return Table(title, headers, [_leaderboard_row(row) for row in rows], winner, note if storage == "encoded" else "")


def _leaderboard_row(row: Json) -> list[str]:
    metrics = row["metrics"]
    role = row["role"] or ("" if row["allowed"] else "ruled out")
    return [
        " ".join(filter(None, [role, "baseline" if row["is_baseline"] else ""])),
        prose.library_name(row["library"]),
        prose.settings_text(row["library"], {k: v for k, v in row["settings"].items() if k != "storage"}),
        prose.rate_text(row),
        _number(row.get("speedup"), ".2f"),
        _number(metrics.get("utilisation"), ".0%"),
        _seconds(metrics.get("filter_s")),
        _number(metrics.get("mixing"), ".2f"),
        _number(metrics.get("cpu_s_per_1000"), ".2g"),
        units.size(1e6 * metrics["peak_memory_mb"]),
        _price(row.get("conversion")),
    ]


def _price(price: Json | None) -> str:
    if not price:
        return ""
    pays = f"pays in epoch {price['pays_after_epochs']}" if price["pays_after_epochs"] else "no gain"
    return ", ".join([units.duration(price["seconds"]), units.size(price["bytes"]), *[pays] * price["compared"]])


def _by_batch_size(result: Json) -> Table:
    rows = [[str(row["settings"]["batch_size"]), *_named(row), prose.rate_text(row)] for row in result["by_batch_size"]]
    return Table(
        "Best for each batch size", ["batch", "library", "settings", "samples/s"], rows if len(rows) > 1 else []
    )


def _remote(result: Json) -> Table:
    def cells(row: Json) -> list[str]:
        metrics = row["metrics"]
        sizes = (metrics.get(f"fetched_{epoch}_epoch_mb") for epoch in ("first", "later"))
        first, later = ("" if size is None else units.size(1e6 * size) for size in sizes)
        later_rate = prose.rate_text(row) if result["options"]["epochs"] != 1 else ""
        slowdown = _number(metrics.get("slowdown"), ".2f")
        return [units.rate(metrics["first_epoch_samples_per_s"]), first, later_rate, later, slowdown]

    remote = {"fetched_first_epoch_mb", "slowdown"}
    rows = [_named(row) + cells(row) for row in result["leaderboard"] if remote & row["metrics"].keys()]
    headers = ["library", "settings", "first epoch", "fetched", "later epochs", "each fetched", "slowdown"]
    note = "Rates in samples/s, on the sample. Slowdown is a later epoch's time over that from a local disk."
    return Table("From S3", headers, rows, note=note)


def _training(result: Json) -> Table:
    target = result["options"]["target_accuracy"]

    def cells(metrics: Json) -> list[str]:
        times = [_seconds(metrics.get(name)) for name in ("total_s", "waiting_s", "computing_s")]
        learnt = [_number(metrics.get("loss"), ".3g"), _number(metrics.get("val_accuracy"), ".1%")]
        return [*times, *learnt, _seconds(metrics.get("time_to_accuracy_s")) or ("not reached" if target else "")]

    shown = result["options"]["epochs"] or step_names.model(result["options"]["step"])
    rows = [_named(row) + cells(row["metrics"]) for row in result["leaderboard"] if shown]
    headers = ["library", "settings", "total", "waiting", "computing", "loss", "accuracy", "to target"]
    note = "Waiting and computing are those of the measured window." if result["options"]["step"] != "none" else ""
    return Table("Training", headers, rows, note=note)


def _named(row: Json) -> list[str]:
    return [prose.library_name(row["library"]), prose.settings_text(row["library"], row["settings"])]


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1e3 * seconds:.{int(seconds < 0.01)}f} ms" if seconds < 1 else units.duration(seconds)


def _failures(result: Json) -> Table:
    counts: dict[tuple[str, ...], int] = {}
    for trial in result["trials"]:
        if trial["status"] != "ok":
            key = (prose.library_name(trial["library"]), trial["status"], trial["reason"])
            counts[key] = counts.get(key, 0) + 1
    return Table(
        "Not ranked", ["library", "status", "reason", "trials"], [[*key, str(count)] for key, count in counts.items()]
    )


def _audit(result: Json) -> Table:
    rows = [
        [
            *_named(trial),
            trial["status"],
            _number(trial["metrics"].get("epoch_samples"), ",.0f"),
            _number(trial["metrics"].get("mixing"), ".2f"),
            _number(trial["metrics"].get("pixel_error"), ".2f"),
            trial["reason"] or "",
        ]
        for trial in result["trials"]
    ]
    return Table(
        "Delivery audit", ["library", "settings", "status", "samples", "mixing", "pixel error", "reason"], rows
    )


def _skipped(result: Json, most: int = 50) -> Table:
    skipped = result["dataset"]["skipped"]
    note = f"And {len(skipped) - most:,} more, which --json lists." if len(skipped) > most else ""
    return Table(
        "Skipped files", ["file", "reason"], [[file["path"], file["reason"]] for file in skipped[:most]], note=note
    )


def stage_costs(result: Json) -> Table:
    found = result["diagnosis"]
    sides = [found["stages"], found.get("winner_stages", {})]
    rows = [
        [prose.STAGES[name], *(_number(1e3 * side[name]["wall"] if name in side else None, ".2g") for side in sides)]
        for name in found["stages"]
    ]
    return Table("Milliseconds per sample, on one thread", ["stage", "baseline", "winner"], rows).without()


def compare(results: list[Json]) -> tuple[Table, list[Json]]:
    """Each study's winner against the first study's, and the ratios behind the table."""
    reference = results[0]["best"]
    ratios = [
        {
            "ratio": result["best"]["samples_per_s"] / reference["samples_per_s"],
            "ci95": stats.ratio_interval(result["best"]["rates"], reference["rates"]),
        }
        for result in results[1:]
    ]
    rows = []
    for result, against in zip(results, [None, *ratios], strict=True):
        best, machine = result["best"], result["machine"]
        rows.append(
            [
                f"{result['run_id'][:8]} {result['created'][:10]}",
                f"{machine['hostname']}, {machine['cpus']} CPUs"
                + (f", {machine['gpus'][0]}" if machine["gpus"] else ""),
                prose.dataset_text(result),
                f"{prose.library_name(best['library'])} ({prose.settings_text(best['library'], best['settings'])})",
                prose.rate_text(best),
                _ratio_text(against) if against else "1",
                _significance(against["ci95"]) if against else "reference",
            ]
        )
    work = {
        (result["dataset"]["samples"], result["dataset"]["recipe"], *map(result["options"].get, ("step", "ranks")))
        for result in results
    }
    note = (
        "These studies differ in data, recipe, step or ranks, so they did not do the same work."
        if len(work) > 1
        else ""
    )
    headers = ["study", "machine", "data", "winner", "samples/s", "ratio", "at 95%"]
    return Table("Winners side by side", headers, rows, note=note), ratios


def _ratio_text(against: Json) -> str:
    interval = against["ci95"]
    return f"{against['ratio']:.2f}" + (f" ({interval[0]:.2f} to {interval[1]:.2f})" if interval else "")


def _significance(interval: list[float] | None) -> str:
    if interval is None:
        return "unknown: no repeats"
    return "faster" if interval[0] > 1 else "slower" if interval[1] < 1 else "no significant difference"


def _number(value: float | None, style: str) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if style == ".2g" and value >= 10 else format(value, style)
