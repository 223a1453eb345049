"""Durations and sizes as people type and read them."""

import math
import re

from suite.errors import InputError

_SECONDS = {"ms": 0.001, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_NUMBER = r"\d+\.?\d*|\.\d+"


def parse_seconds(text: str | float, option: str) -> float:
    plain = str(text).strip().lower().replace(" ", "")
    plain += "s" if re.fullmatch(_NUMBER, plain) else ""
    parts = re.findall(rf"({_NUMBER})(ms|sec|s|min|m|h)", plain)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if "".join(number + unit for number, unit in parts) != plain or seconds <= 0:
        raise InputError(f"{option} must be a positive time such as 90s, 10m or 1h30m, not '{text}'.")
    return seconds


def parse_bytes(text: str | int, option: str) -> int:
    match = re.fullmatch(rf"({_NUMBER})\s*([kmgt]?)(i?)b?", str(text).strip().lower())
    size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ") if match else 0
    if size < 1e6:
        raise InputError(f"{option} must be a size such as 500MB or 8GB, not '{text}'.")
    return int(size)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    power = min(4, int(math.log10(max(count, 1)) // 3))
    scaled = count / 1000**power
    return f"{scaled:.{1 if scaled < 10 and power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def rate(value: float, ci95: list[float] | None = None) -> str:
    """Only the digits that the interval justifies: `412 ± 9`, or three digits without one."""
    half = (ci95[1] - ci95[0]) / 2 if ci95 else 0.0
    digits = 2 - math.floor(math.log10(max(value, 1e-9)))
    if half > 0:
        digits = min(digits, 1 - math.floor(math.log10(half)))
    numbers = [value, max(half, 10.0**-digits)] if ci95 else [value]
    return " ± ".join(f"{round(number, digits):,.{max(digits, 0)}f}" for number in numbers)
