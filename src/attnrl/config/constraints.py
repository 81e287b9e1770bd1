"""Annotations that restrict the values of a config key."""

from dataclasses import dataclass
from math import inf
from typing import Annotated


@dataclass(frozen=True)
class Range:
    """The finite numbers from `low` to `high`."""

    low: float
    high: float = inf
    excludes_low: bool = False

    def __contains__(self, value: float) -> bool:
        return (value > self.low if self.excludes_low else value >= self.low) and value <= self.high and value < inf

    def __str__(self) -> str:
        lower_bound = f"above {self.low:g}" if self.excludes_low else f"at least {self.low:g}"
        return lower_bound if self.high == inf else f"{lower_bound} and at most {self.high:,.10g}"


class OneOf(tuple[str, ...]):
    def __str__(self) -> str:
        return "one of " + ", ".join(self)


PositiveInt = Annotated[int, Range(1)]
NonNegativeInt = Annotated[int, Range(0)]
PositiveFloat = Annotated[float, Range(0, excludes_low=True)]
NonNegativeFloat = Annotated[float, Range(0)]
UnitIntervalFloat = Annotated[float, Range(0, 1)]
DecayRate = Annotated[float, Range(0, 0.99999)]
