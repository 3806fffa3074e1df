"""The checks on fields that have a length of their own."""

from collections.abc import Mapping

from longship.errors import PlanError
from longship.plan.bypass import Bypass, Fills
from longship.plan.field import Field

MAX_LENGTHS = 4
Fields = Mapping[str, Field]


def check_lengths(inputs: Fields, outputs: Fields) -> None:
    fields = *inputs.values(), *outputs.values()
    names = list(dict.fromkeys(field.length for field in fields if field.length))
    if len(names) > MAX_LENGTHS:
        raise PlanError(
            f"a programme may have at most {MAX_LENGTHS} lengths, not {names}. Give fields with as "
            "many entries the same one."
        )
    if all(field.length or field.uniform for field in fields):
        raise PlanError(
            "no field has one value a cell. Leave length= out of those on the nodes, which are "
            "then the cells."
        )
    for name in inputs:
        if name in outputs and inputs[name].length != outputs[name].length:
            raise PlanError(
                f"'{name}' has length={inputs[name].length!r} as an input, and "
                f"{outputs[name].length!r} as an output. Declare the same in both."
            )


def check_rules(
    inputs: Fields, outputs: Fields, bypass: tuple[Bypass, ...], fallback: Fills
) -> None:
    """A rule works cell by cell."""
    uses: list[tuple[str, str | None, Fills]] = [("the fallback", None, fallback)]
    uses += [(f"the bypass on {rule.field!r}", rule.field, rule.fill) for rule in bypass]
    for what, tested, fills in uses:
        read = [name for name in (tested, *fills.values()) if isinstance(name, str)]
        named = [(name, inputs[name]) for name in read] + [(name, outputs[name]) for name in fills]
        for name, field in named:
            if field.length:
                raise PlanError(
                    f"{what} is for cells, but '{name}' has length={field.length!r}. Leave that "
                    "field out of it."
                )
