"""One input or output of a programme."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from longship.errors import PlanError
from longship.plan.scale import Scale, as_scale, per_component
from longship.plan.transport import Transport

MAX_WIDTH = 1 << 20


@dataclass(frozen=True)
class Field:
    """`width` values a cell.

    `scale` maps the solver's units to the model's; outputs pass through its inverse. `bounds` are
    inclusive and in the solver's units. Each is a number, one number a component, or None.
    """

    transport: ClassVar[type[Transport]] = Transport
    """`Field.transport(...)` declares an output that comes from its own equation."""

    width: int
    _: KW_ONLY
    scale: Any = None
    bounds: tuple[Any, Any] | None = None

    def __post_init__(self) -> None:
        width: object = self.width
        if isinstance(width, bool) or not isinstance(width, Integral) or not self.width > 0:
            raise PlanError(f"a width must be a whole number above 0, not {width!r}")
        if self.width > MAX_WIDTH:
            raise PlanError(f"a width may be at most {MAX_WIDTH}, not {width}")
        object.__setattr__(self, "width", int(self.width))
        if self.scale is not None:
            object.__setattr__(self, "scale", as_scale(self.scale))
            self.scale._columns(self.width)
        if self.bounds is not None:
            object.__setattr__(self, "bounds", self._checked_bounds())

    def _checked_bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        if not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2:
            raise PlanError(f"bounds must be a pair (low, high), not {self.bounds!r}")
        low, high = self.bounds
        lows = per_component(-math.inf if low is None else low, self.width, "the lower bound")
        highs = per_component(math.inf if high is None else high, self.width, "the upper bound")
        if not np.all(lows <= highs):
            raise PlanError(f"bounds must be (low, high) with low <= high, not {self.bounds!r}")
        return tuple(lows.tolist()), tuple(highs.tolist())

    def _columns(self) -> dict[str, Any]:
        """Scaling and bounds as the C core takes them: one number a component."""
        low, high = self.bounds or (-math.inf, math.inf)
        return {"low": low, "high": high, **(self.scale or Scale())._columns(self.width)}
