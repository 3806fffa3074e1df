"""What every node has."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from longship.errors import PlanError
from longship.plan.options import positive, seconds, size
from longship.workflow.graph.deployment import ComponentInstance, Container
from longship.workflow.graph.origin import caller
from longship.workflow.graph.ports import InPort, InStreamPort, OutPort, OutStreamPort, Part, Port
from longship.workflow.graph.strategies import Strategy, checked_strategy

if TYPE_CHECKING:
    from longship.workflow.graph.composed import ComposedNode

_LONGEST_NAME = 200


class Node(Part):
    """`node["name"]` is the output of that name, or else the input."""

    _is_root = False

    def __init__(self, name: str, on_failure: Strategy | None = None) -> None:
        self.name = checked_name(name)
        self.on_failure = checked_strategy(name, on_failure)
        self.parent: ComposedNode | None = None
        self.inputs: dict[str, InPort] = {}
        self.outputs: dict[str, OutPort] = {}
        self.streams: dict[str, InStreamPort | OutStreamPort] = {}
        self.disabled = False
        """It and all that follows it are passed over, which counts as success."""
        self._origin = caller()
        self._named = True  # by its user, so that `add` may not change the name
        # Control links, each with the number of reasons for it.
        self._successors: dict[Node, int] = {}
        self._predecessors: dict[Node, None] = {}

    @property
    def path(self) -> str:
        """The names from the workflow's child down to this node, joined by dots."""
        names = [self.name, *(node.name for node in self._ancestors() if not node._is_root)]
        return ".".join(reversed(names))

    def __getitem__(self, name: str) -> Port:
        if port := self.outputs.get(name) or self.streams.get(name) or self.inputs.get(name):
            return port
        raise PlanError(f"{self.path} has no port {name!r}. It has {listed(self._port_names())}.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}>"

    def _port_names(self) -> list[str]:
        return [port.name for port in self._ports()]

    def _ports(self) -> list[Port]:
        return [*self.inputs.values(), *self.outputs.values(), *self.streams.values()]

    def _ancestors(self) -> "Iterator[ComposedNode]":
        node = self.parent
        while node:
            yield node
            node = node.parent

    def _is_passed_over(self) -> bool:
        return self.disabled or any(scope.disabled for scope in self._ancestors())

    def _walk(self) -> "Iterator[Node]":
        yield self

    def _essence(self) -> tuple[object, ...]:
        """Beside its ports and links, what decides its results. A resume compares this."""
        return ()

    def _input(self, name: str, type: object, **more: bool) -> InPort:
        self.inputs[name] = InPort(self, checked_name(name), type, **more)
        return self.inputs[name]

    def _output(self, name: str, type: object, **more: bool) -> OutPort:
        self.outputs[name] = OutPort(self, checked_name(name), type, **more)
        return self.outputs[name]


class TaskOptions(TypedDict, total=False):
    cores: int
    memory: int | str | None
    timeout: float | None
    on_failure: Strategy | None
    container: Container | None


class ElementaryNode(Node):
    """A node that runs as one task. `cores` and `memory` are set aside for it meanwhile."""

    instance: ComponentInstance | None = None

    def __init__(
        self,
        name: str | None,
        default_name: str,
        *,
        cores: int = 1,
        memory: int | str | None = None,
        timeout: float | None = None,
        on_failure: Strategy | None = None,
        container: Container | None = None,
    ) -> None:
        super().__init__(default_name if name is None else name, on_failure)
        self._named = name is not None
        self.cores = positive("cores", cores)
        self.memory = size("memory", memory, least=0) or 0
        self.timeout = None if timeout is None else seconds("timeout", timeout)
        if not isinstance(container, Container | None):
            raise PlanError(f"{self.name}: container must be a Container, not {container!r}")
        self.container = container

    def _declare(
        self, inputs: Mapping[str, object] | None, outputs: Mapping[str, object] | None
    ) -> None:
        for ports, declare in (inputs, self._input), (outputs, self._output):
            if not isinstance(ports, Mapping | None):
                raise PlanError(f'{self.name}: declare ports like {{"x": float}}, not {ports!r}')
            for name, type in (ports or {}).items():
                declare(name, type)


def checked_name(name: object) -> str:
    if isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable():
        return name
    raise PlanError(
        f"a name must be 1 to {_LONGEST_NAME} printable characters, not {repr(name)[:80]}"
    )


def listed(names: Any, limit: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more or "none"
