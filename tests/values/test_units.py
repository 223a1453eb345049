"""Durations, sizes and rates, as people type and read them."""

import pytest

from suite.values import units
from suite.values.errors import InputError


@pytest.mark.parametrize("text", ["90", "90s", "1.5m", "1m30s", " 1 MIN 30 sec ", "90000ms", 90])
def test_each_spelling_of_a_time_means_the_same(text):
    assert units.parse_seconds(text, "--budget") == pytest.approx(90)


@pytest.mark.parametrize("text", ["", "0", "-5s", "1,5m", "1m30", "1:30", "2d"])
def test_a_time_that_could_be_misread_is_refused(text):
    with pytest.raises(InputError, match="--budget must be a positive time"):
        units.parse_seconds(text, "--budget")


@pytest.mark.parametrize(("text", "count"), [("8GB", 8e9), ("8 g", 8e9), ("0.5gb", 5e8), ("8GiB", 8 * 2**30)])
def test_sizes_are_decimal_unless_they_say_otherwise(text, count):
    assert units.parse_bytes(text, "--max-memory") == count


@pytest.mark.parametrize(
    ("value", "interval", "text"),
    [
        (412.3871, [403.2, 421.4], "412 ± 9"),
        (12345, None, "12,300"),
        (1234.5, [1000, 1500], "1,230 ± 250"),
        (32_100, [8_400, 122_000], "32,000 (8,000 to 122,000)"),
        (2.5, None, "2.50"),
    ],
)
def test_only_justified_digits_are_shown(value, interval, text):
    assert units.rate(value, interval) == text
