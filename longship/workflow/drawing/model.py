"""A drawing. Shapes and groups are told apart by identity, so no name need be an identifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

Form = Literal["box", "pill", "circle"]
Stroke = Literal["solid", "dashed", "bold"]


@dataclass(eq=False)
class Shape:
    lines: Sequence[str]  # plain text
    form: Form = "box"
    is_faint: bool = False


@dataclass(eq=False)
class Group:
    title: str
    members: "list[Shape | Group]" = field(default_factory=list)

    def contents(self) -> "Iterator[Shape | Group]":
        """At any depth, each group before its members."""
        for member in self.members:
            yield member
            if isinstance(member, Group):
                yield from member.contents()


@dataclass(frozen=True)
class Arrow:
    """Neither end may be a group that holds the other."""

    source: Shape | Group
    target: Shape | Group
    stroke: Stroke = "solid"
    text: str = ""


@dataclass(eq=False)
class Drawing(Group):
    arrows: list[Arrow] = field(default_factory=list)

    def identifiers(self) -> dict[Shape | Group, str]:
        return {member: f"n{number}" for number, member in enumerate(self.contents())}
