"""The checks on a programme whose model sees a request whole: one with a halo, or with lengths."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from longship.errors import PlanError

MAX_HALO = 1024


def checked_halo(halo: Any) -> int:
    if isinstance(halo, bool) or not isinstance(halo, Integral) or not 0 <= int(halo) <= MAX_HALO:
        raise PlanError(
            f"halo must be None, or a whole number of ghost cells from 0 to {MAX_HALO} that is the "
            f"same on every side, not {halo!r}"
        )
    return int(halo)


def refuse_what_needs_rows(cause: str, uses: Mapping[str, object]) -> None:
    """`uses` has a key of _NEEDS_ROWS for each thing that the programme may use."""
    for what, is_used in uses.items():
        if is_used:
            raise PlanError(f"{cause} cannot go with {what}, because {_NEEDS_ROWS[what]}")


_IN_PARTS = (
    "the model needs each cell's neighbours in the same call. Leave it out of capabilities=."
)
_NEEDS_ROWS = {
    "a Jacobian": (
        "a cell's answer also depends on other cells' inputs. Have the model compute the "
        "derivative as an ordinary output."
    ),
    "a model with state": (
        "state is kept by row. Keep it in the solver, as a field that is both input and output."
    ),
    "a transported field": (
        "its equation is solved on a mesh of its own cells. Declare it in a second programme, "
        "which takes this one's outputs."
    ),
    "record= or learn=": (
        "a sample is one cell without its neighbours. Save whole fields in the solver, and give "
        "the retrained model to ship.update."
    ),
    "processes": _IN_PARTS,
    "preferred_batch": _IN_PARTS,
    "coalesce": "each rank's cells have neighbours of their own. Leave it out of capabilities=.",
}
