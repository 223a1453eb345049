"""What the winner leaves alone because it would change training, and what each `--accept` would add."""

from suite.report.prose import candidate_text, rate_text
from suite.values import stats
from suite.values.conditions import CONDITIONS
from suite.values.result import Row, StudyResult


def lines(result: StudyResult) -> list[str]:
    rows = _best_for_each(result.leaderboard)
    gaining = [row for row in rows if _gains(row, result.best)]
    found = [*about_workers(result), *(_gain_text(row, result.best) for row in gaining)]
    if idle := [_flag(row) for row in rows if row not in gaining and len(row.conditions) == 1]:
        found.append(f"No gain was seen from {' or '.join(idle)}.")
    return found


def about_workers(result: StudyResult) -> list[str]:
    if not (result.keeps_workers and result.best):
        return []
    kept = "keeps its workers" if result.best.candidate.workers else "stays without workers"
    return [f"The loader {kept}, because {result.worker_hazards[0].why}."]


def _best_for_each(rows: list[Row]) -> list[Row]:
    """Repeats count before a single trial, which may be lucky."""
    ranked = sorted((row for row in rows if row.conditions), key=lambda row: (row.repeats > 1, row.rate))
    return sorted({tuple(row.conditions): row for row in ranked}.values(), key=lambda row: -row.rate)


def _gains(row: Row, winner: Row | None) -> bool:
    return winner is None or row.rate > winner.rate * (1 + stats.NEGLIGIBLE)


def _flag(row: Row) -> str:
    return f"--accept {','.join(row.conditions)}"


def _gain_text(row: Row, winner: Row | None) -> str:
    name = candidate_text(row.candidate, winner.candidate if winner else None)
    line = f"{_flag(row)}: {name} made {rate_text(row)} samples/s"
    if winner:
        line += f", {row.rate / winner.rate:.2f}× the winner"
    if row.ci95 is None:
        line += " in one trial"
    elif winner and winner.ci95 and row.ci95[0] < winner.ci95[1]:
        line += ", which may be noise"
    return f"{line}. It {', and '.join(CONDITIONS[condition] for condition in row.conditions)}."
