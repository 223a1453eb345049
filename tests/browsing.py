"""What a user sees of a study in MLflow's pages. Each function leaves screenshots in `shots`."""

from dataclasses import replace
from pathlib import Path

from playwright.sync_api import expect

from suite.tracking.journal import Journal
from suite.tracking.recorder import Uploader

from helpers import children

OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
MAIN_KNOBS = ("num_workers", "batch_size", "prefetch")
CLIPPED_LABELS = """charts => charts.flatMap(chart => {
    const frame = chart.getBoundingClientRect();
    return [...chart.querySelectorAll("text")]
        .filter(text => text.getBoundingClientRect().right > frame.right + 1)
        .map(text => text.textContent);
})"""


def with_mishaps(mlflow, run_id):
    """A copy of the study in MLflow, in which torch also has a trial that crashed and one that was stopped early."""
    original = Journal.find(run_id)
    result, header = original.result(), original.header | {"run_id": None, "launcher_run_id": None}
    first, count = replace(result.trials[0], disturbed=False), len(result.trials)
    crashed = replace(first, status="failed", reason="planted", samples_per_s=None, metrics={"preparation_s": 0.2})
    result.trials += [
        replace(crashed, number=count + 1, phase="search", settings=first.settings | {"num_workers": 12}),
        replace(first, number=count + 2, phase="search", samples_per_s=7.0, stopped_early=True),
    ]
    copy = Journal.create(**header)
    uploader = Uploader(mlflow, copy)
    for trial in result.trials:
        uploader.upload(trial)
    copy.save_result(result)
    copy.report_file.write_bytes(Path(result.report).read_bytes())
    uploader.close("FINISHED")
    return copy.result()


def compare_all(page):
    """Selects every row and compares. Gives each axis's values, as the plot labels them."""
    page.get_by_role("columnheader").get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".parcoords").first).to_be_attached()
    axes = page.evaluate("document.querySelector('.js-plotly-plot').data[0].dimensions")
    return {
        axis["label"]: [axis["ticktext"][value] if "ticktext" in axis else str(value) for value in axis["values"]]
        for axis in axes
    }


def expect_lines(axes, rows, rate_of):
    """One line for each row: through its workers, batch size and prefetch, to its rate."""
    *knob_axes, rate_axis = axes
    assert rate_axis.endswith("samples_per_s") and knob_axes
    knobs = [label.split()[-1] for label in knob_axes]
    differing = [knob for knob in MAIN_KNOBS if len({row.settings.get(knob) for row in rows}) > 1]
    assert knobs[: len(differing)] == differing
    plotted = zip(*(axes[label] for label in knob_axes[: len(differing)]), map(float, axes[rate_axis]), strict=True)
    expected = [(*(str(row.settings.get(knob, "none")) for knob in differing), rate_of(row)) for row in rows]
    assert sorted(plotted) == sorted(expected)


def look_at_the_ranking(page, link, mlflow, result, shots):
    page.goto(link)
    summaries = sorted(children(mlflow, result.run_id, "summary"), key=lambda run: run.data.metrics["standing"])
    winner, first_row = summaries[0], page.locator('[row-index="0"]')
    expect(first_row.locator(f'a[href*="{winner.info.run_id}"]').first).to_contain_text("★")
    page.screenshot(path=shots / "ranking.png")
    expect(first_row.get_by_text(f"{winner.data.metrics['samples_per_s']:.0f}", exact=True)).to_be_in_viewport(ratio=1)
    expect(first_row.first).to_contain_text("{library} w{num_workers} b{batch_size}".format(**winner.data.params))

    def expect_columns(*names):
        for name in names:
            expect(page.locator(f'.ag-header-cell[col-id$="`{name}`"]')).to_be_in_viewport(ratio=0.9)

    expect_columns("samples_per_s", "ci95", "speedup")
    page.get_by_role("button", name="Close", exact=True).last.click()  # MLflow's assistant, a quarter of the page
    expect_columns(*MAIN_KNOBS)
    expect(page.get_by_role("link", name="failed: torch w12")).to_be_attached()
    expect(page.get_by_role("link", name="baseline").first).to_be_attached()
    page.screenshot(path=shots / "ranking-wide.png")

    page.reload()  # MLflow drops a shared view's columns, but not its filter or order
    expect(first_row.first).to_contain_text(winner.info.run_name)
    page.screenshot(path=shots / "reloaded.png")

    rates = {
        row.candidate: run.data.metrics["samples_per_s"] for row, run in zip(result.ranked(), summaries, strict=True)
    }
    failed = {trial.candidate: trial for trial in result.trials if trial.status != "ok" and not trial.disturbed}
    rows = [*result.leaderboard, *(trial for candidate, trial in failed.items() if candidate not in rates)]
    axes = compare_all(page)
    page.screenshot(path=shots / "compare.png")
    expect_lines(axes, rows, lambda row: rates.get(row.candidate, 0))


def look_at_a_library(page, link, result, shots):
    page = follow(page, f"{link.partition('?')[0]}/{result.run_id}", "torch", shots / "study.png")
    expect(page.locator('[row-index="0"]').first).to_contain_text("torch")
    page.screenshot(path=shots / "library.png")
    axes = compare_all(page)
    page.screenshot(path=shots / "library-compare.png")
    expect_lines(axes, [trial for trial in result.trials if trial.library == "torch"], lambda trial: trial.rate)
    page.close()


def look_at_the_winner(page, link, mlflow, result, shots):
    winner = min(children(mlflow, result.run_id, "summary"), key=lambda run: run.data.metrics["standing"])
    settings = {name: value for name, value in winner.data.params.items() if not name[0].isdigit()}
    assert settings == {"library": result.best.library} | {name: str(v) for name, v in result.best.settings.items()}
    address = f"{link.partition('?')[0]}/{winner.info.run_id}"
    repeat = follow(page, address, f"#{result.best.number} {result.best.phase}", shots / "winner.png")
    assert next(trial.run_id for trial in result.trials if trial.number == result.best.number) in repeat.url
    repeat.close()
    page.get_by_role("tab", name="System metrics").click()
    expect(page.get_by_text("system/memory_pss_megabytes").first).to_be_visible()
    expect(page.locator(".js-plotly-plot .scatterlayer .trace").first).to_be_attached()
    page.screenshot(path=shots / "traces.png")


def look_at_the_report(page, link, result, shots):
    page = follow(page, f"{link.partition('?')[0]}/{result.run_id}", "Report", shots / "study.png")
    report = page.frame_locator("iframe").first
    expect(report.locator(".verdict")).to_have_text(result.verdict)
    expect(report.locator(".barlayer .point")).to_have_count(len(result.comparable()))
    report.locator(".js-plotly-plot").first.scroll_into_view_if_needed()
    page.screenshot(path=shots / "artifact.png")
    assert report.locator(".js-plotly-plot").evaluate_all(CLIPPED_LABELS) == []

    for width in (500, 1280):
        page.set_viewport_size({"width": width, "height": 1100})
        page.goto(f"{Path(result.report).as_uri()}?{width}")
        page.screenshot(path=shots / f"report-{width}.png", full_page=True)
        assert max(bar.bounding_box()["width"] for bar in page.locator(".barlayer .point").all()) > 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".js-plotly-plot").evaluate_all(CLIPPED_LABELS) == []


def follow(page, address, name, shot):
    """A link in a run's description, which opens a new tab."""
    page.goto(address)
    link = page.get_by_role("link", name=name, exact=True)
    expect(link).to_be_visible()
    page.screenshot(path=shot)
    with page.expect_popup() as opened:
        link.click()
    return opened.value
