"""What a budget had no room for, and the one budget that the answer then names."""

from dataclasses import dataclass, field

from suite.values import units
from suite.values.notices import Notice, notice


@dataclass(frozen=True)
class Shortfall:
    untried: list[str] = field(default_factory=list)  # libraries, and changes of kind
    only_screened: list[str] = field(default_factory=list)  # libraries
    enough_seconds: float = 0.0  # a budget with room for them

    def with_one_budget(self, settling_seconds: float | None) -> tuple[float | None, list[Notice]]:
        """The budget that would settle the verdict, if it needs one, and the warnings. All name the same figure."""
        missing = {"budget-too-short": self.untried, "only-sampled": self.only_screened}
        if not any(missing.values()):
            return settling_seconds, []
        seconds = max(self.enough_seconds, settling_seconds or 0)
        budget = units.whole_minutes(seconds)
        warnings = [notice(code, libraries=", ".join(names), budget=budget) for code, names in missing.items() if names]
        return seconds if settling_seconds else None, warnings
