"""Ports, and the links that join them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from longship.errors import PlanError
from longship.workflow.graph.origin import Origin
from longship.workflow.graph.types import Mismatch, TypeCode

if TYPE_CHECKING:
    from longship.workflow.graph.composed import ComposedNode
    from longship.workflow.graph.node import Node

UNSET: Any = object()


class Part:
    """A node or a port. It stands for a value to come, and is never one itself."""


class Port(Part):
    def __init__(self, node: "Node", name: str, type: object, *, inward: bool = False) -> None:
        self.node, self.name, self.type = node, name, TypeCode.of(type)
        self._links: list[Link] = []
        self._inward = inward  # a composed node's own port that faces its children

    @property
    def path(self) -> str:
        return self.name if self.node._is_root else f"{self.node.path}.{self.name}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}: {self.type!r}>"


class OutPort(Port):
    """A dataflow output. Its value leaves when its node ends."""


class InPort(Port):
    """A dataflow input. It takes the latest value from any of its links, or else its own."""

    def __init__(
        self, node: "Node", name: str, type: object, *, inward: bool = False, optional: bool = False
    ) -> None:
        super().__init__(node, name, type, inward=inward)
        self._value, self._optional = UNSET, optional
        self._feeds: list[ElementaryLink] = []

    def set(self, value: object) -> None:
        if part := _part_in(value):
            raise PlanError(
                f"the value for {self.path} holds {part!r}, which has no value yet. Link each "
                "output to an input of its own, or use a ForEachLoop's `collect`."
            )
        try:
            self._value = self.type._convert(value)
        except Mismatch as mismatch:
            raise PlanError(f"the value for {self.path} {mismatch}") from None


class OutStreamPort(Port):
    """A datastream output, written while its node runs."""


class InStreamPort(Port):
    """A datastream input, read while its node runs."""


class ElementaryLink(NamedTuple):
    """All that a run sees of a link."""

    source: OutPort
    target: InPort
    converts: bool


@dataclass(eq=False, repr=False)
class Link:
    source: Port
    target: Port
    scope: "ComposedNode"  # the smallest that holds both ends
    ends: (
        "tuple[Node | None, Node | None]"  # its children that hold them. None for the scope itself
    )
    origin: Origin | None
    control: bool = False  # it implies a control link between those children
    each_turn: bool = False  # between two loops, as a stream
    interpolation: str = "step"
    capacity: int = 0  # bytes
    elementary: list[ElementaryLink] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"{self.source.path} -> {self.target.path}"

    def essence(self) -> tuple[object, ...]:
        return self.source.path, self.target.path, self.each_turn, self.interpolation


def _part_in(value: object) -> Part | None:
    seen, stack = set(), [value]
    while stack:
        if isinstance(item := stack.pop(), Part):
            return item
        if isinstance(item, (list, tuple, set, dict)) and id(item) not in seen:
            seen.add(id(item))
            stack += item.values() if isinstance(item, dict) else item
    return None
