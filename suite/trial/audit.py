"""Audits the ids and the order that a loader delivered. Each check returns what is wrong, or None."""

import numpy as np

UNSHUFFLED = 0.15  # a mixing score below this is no shuffle at all
_WINDOW, _NEIGHBOURS = 32, 8


class WrongContent(str):
    """This marks a problem with what samples hold. It rules out all settings that compute samples in the same way."""


def each_once(ids: np.ndarray, expected: np.ndarray, complete: bool, repeats: int = 0, drops: int = 0) -> str | None:
    """Checks that an epoch has each expected id once, except for the `repeats` and `drops` that even out the ranks."""
    distinct = np.unique(ids)
    strangers = np.setdiff1d(distinct, expected)
    if len(strangers):
        return f"delivered {len(strangers)} samples that were not asked for, such as id {strangers[0]}"
    if len(ids) - len(distinct) > repeats:
        return f"repeated {len(ids) - len(distinct)} of {len(expected)} samples within one epoch"
    if complete and len(expected) - len(distinct) > drops:
        return f"dropped {len(expected) - len(distinct)} of {len(expected)} samples in one epoch"
    return None


def new_order(first: np.ndarray, second: np.ndarray) -> str | None:
    """Checks that two epochs differ in who follows whom. Positions say nothing, as workers deliver in any turn."""
    if len(first) < 16 or len(second) < 2:
        return None  # chance alone could repeat so short an order
    successor = dict(zip(first[:-1].tolist(), first[1:].tolist(), strict=True))
    kept = sum(
        successor.get(one) == other for one, other in zip(second[:-1].tolist(), second[1:].tolist(), strict=True)
    )
    if kept >= 8 and kept > (len(second) - 1) / 2:
        return "does not shuffle: two epochs came in the same order"
    return None


def mixing(ids: np.ndarray, stored: np.ndarray, labels: np.ndarray | None) -> float | None:
    """Scores an order from 0, for storage order, to 1, for a uniform shuffle. Too few samples give None.

    It looks at each window of delivered samples: how seldom neighbours in storage meet in it, and how many classes it
    holds. The worse of the two is the score.
    """
    if len(ids) < 3 * _WINDOW:
        return None
    measures = [(_separation, np.searchsorted(stored, ids) // _NEIGHBOURS)]
    measures += [] if labels is None else [(_variety, labels[ids])]
    scores, rng = [1.0], np.random.default_rng(0)
    for measure, groups in measures:
        uniform = np.mean([measure(_windows(rng.permutation(groups))) for _ in range(8)])
        unmixed = measure(_windows(np.sort(groups)))
        if uniform - unmixed >= 0.9:  # a single class, or one for each sample, says nothing
            scores.append((measure(_windows(groups)) - unmixed) / (uniform - unmixed))
    return float(max(0.0, min(scores)))


def _windows(groups: np.ndarray) -> np.ndarray:
    return groups[: len(groups) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)


def _variety(windows: np.ndarray) -> float:
    """Returns the mean number of distinct groups in a window, less one."""
    return float((np.diff(np.sort(windows)) != 0).sum(axis=1).mean())


def _separation(windows: np.ndarray) -> float:
    """Returns the mean number of samples in a sample's window that are from another group."""
    return float((windows[:, :, None] != windows[:, None, :]).sum(axis=2).mean())
