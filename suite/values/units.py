"""Parses and formats durations, sizes and rates as people type and read them."""

import math
import re

from suite.values.errors import InputError

_SECONDS = {"ms": 0.001, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_LOPSIDED = 1.15
_NUMBER = r"\d+\.?\d*|\.\d+"


def parse_seconds(text: str | float, option: str) -> float:
    plain = str(text).strip().lower().replace(" ", "")
    if re.fullmatch(_NUMBER, plain):
        plain += "s"
    parts = re.findall(rf"({_NUMBER})(ms|sec|s|min|m|h)", plain)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if "".join(number + unit for number, unit in parts) != plain or seconds <= 0:
        raise InputError(f"{option} must be a positive time such as 90s, 10m or 1h30m, not '{text}'.")
    return seconds


def parse_bytes(text: str | int, option: str) -> int:
    match = re.fullmatch(rf"({_NUMBER})\s*([kmgt]?)(i?)b?", str(text).strip().lower())
    count = 0.0
    if match:
        number, prefix, binary = match.groups()
        count = float(number) * (1024 if binary else 1000) ** _POWERS[prefix]
    if count < 1e6:
        raise InputError(f"{option} must be a size such as 500MB or 8GB, not '{text}'.")
    return int(count)


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def short_duration(seconds: float) -> str:
    """Format a duration, in milliseconds if it is under a second."""
    if seconds < 0.01:
        return f"{1e3 * seconds:.1f} ms"
    return f"{1e3 * seconds:.0f} ms" if seconds < 1 else duration(seconds)


def whole_minutes(seconds: float) -> str:
    """Round a duration up to minutes, in the form that `--budget` takes."""
    return f"{math.ceil(seconds / 60)}m"


def size(count: float) -> str:
    power = min(4, int(math.log10(max(count, 1)) // 3))
    scaled, unit = count / 1000**power, ("B", "kB", "MB", "GB", "TB")[power]
    return f"{scaled:.1f} {unit}" if scaled < 10 and power else f"{scaled:.0f} {unit}"


def two_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rate(value: float, ci95: list[float] | None = None) -> str:
    """Show only the digits that the interval justifies: `412 ± 9`, or `410 (300 to 560)` where it is lopsided."""
    digits = _digits(value, ci95)

    def text(number: float) -> str:
        return f"{round(number, digits):,.{max(digits, 0)}f}"

    if ci95 is None:
        return text(value)
    below, above = value - ci95[0], ci95[1] - value
    if above > _LOPSIDED * below:
        return f"{text(value)} ({text(ci95[0])} to {text(ci95[1])})"
    return f"{text(value)} ± {text(max((below + above) / 2, 10.0**-digits))}"


def rounded_rate(value: float, ci95: list[float] | None = None) -> float:
    return round(value, _digits(value, ci95))


def _digits(value: float, ci95: list[float] | None) -> int:
    """Count the decimal places for three digits of the value, and at most two of its distance from the lower bound."""
    digits = 2 - math.floor(math.log10(max(value, 1e-9)))
    if ci95 and ci95[0] < value:
        return min(digits, 1 - math.floor(math.log10(value - ci95[0])))
    return digits
