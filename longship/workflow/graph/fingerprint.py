"""A digest of each node's structure, source and inputs, by which a resume sees a change.

Never pickled bytes, which differ between two equal objects. Comments and layout do not count.
"""

import ast
import dataclasses
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from longship.models.shipping import is_users_own
from longship.workflow.graph.composed import ComposedNode
from longship.workflow.graph.node import Node
from longship.workflow.graph.ports import UNSET, InPort, Link

_DEEPEST = 50


def fingerprint(root: ComposedNode) -> dict[str, str]:
    """By path. The workflow's own is under the empty one."""
    digester = _Digester()
    return {node.path if node.parent else "": digester(_parts(node)) for node in root._walk()}


def digest(value: object) -> str:
    return _Digester()(value)


def codes_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_within(constant)


def _parts(node: Node) -> list[object]:
    def of_link(link: Link) -> str:
        return f"{link} {link.each_turn} {link.interpolation}"

    ports = [
        (port.name, repr(port.type), list(map(of_link, port.links)), _value_of(port))
        for port in node._ports()
    ]
    order = [other.name for other in node._successors]
    children = list(node.children) if isinstance(node, ComposedNode) else None
    return [
        type(node).__name__,
        node.disabled,
        node.on_failure,
        ports,
        order,
        children,
        node._essence(),
    ]


def _value_of(port: object) -> tuple[object, ...]:
    return (port._value,) if isinstance(port, InPort) and port._value is not UNSET else ()


class _Digester:
    def __init__(self) -> None:
        self._code: dict[object, str] = {}

    def __call__(self, value: object) -> str:
        text = self._told(value, 0)
        return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).hexdigest()

    def _told(self, value: Any, depth: int) -> str:
        told = partial(self._told, depth=depth + 1)
        if isinstance(value, np.generic):
            return told(value.item())
        if isinstance(value, int):  # whose repr has a limit
            return f"{type(value).__name__} {value:x}"
        if value is None or isinstance(value, str | bytes | Number | PurePath | range | Enum):
            return repr(value)
        if depth > _DEEPEST:
            return "..."
        if isinstance(value, np.ndarray):
            content = told(value.tolist()) if value.dtype.hasobject else _sum(value.tobytes())
            return f"{value.dtype}{value.shape}{content}"
        if isinstance(value, list | tuple):
            return f"[{','.join(map(told, value))}]"
        if isinstance(value, set | frozenset):
            return f"{{{','.join(sorted(map(told, value)))}}}"
        if isinstance(value, dict):
            return told(list(value.items()))
        if isinstance(value, partial):
            return told([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return told([value.__func__, value.__self__])
        if isinstance(value, FunctionType | type):
            return self._of_code(value)
        if id(value) in self._code:  # it refers to itself
            return "..."
        self._code[id(value)] = ""
        try:
            return told([type(value), _fields_of(value)])
        finally:
            del self._code[id(value)]

    def _of_code(self, value: Any) -> str:
        if value not in self._code:
            self._code[value] = value.__qualname__
            if _is_own(value):
                self._code[value] = self([_source_of(value), _referents(value)])
        return self._code[value]


def _sum(content: bytes) -> str:
    return hashlib.blake2b(content).hexdigest()


def _is_own(value: Any) -> bool:
    module = sys.modules.get(value.__module__)
    return value.__module__ == "__main__" or module is None or is_users_own(module)


def _fields_of(value: Any) -> object:
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return getattr(value, "__dict__", None) if _is_own(type(value)) else None


def _source_of(value: Any) -> object:
    with suppress(OSError, TypeError, SyntaxError):
        if isinstance(value, FunctionType) and value.__name__ != "<lambda>":
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(value.__code__))))
    if isinstance(value, type):
        return value.__qualname__
    # A lambda, or a function whose text is nowhere.
    return [
        (code.co_code, code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)])
        for code in codes_within(value.__code__)
    ]


def _referents(value: Any) -> object:
    """The functions, classes and constants that its code uses."""
    if isinstance(value, type):
        held = {k: getattr(v, "fget", getattr(v, "__func__", v)) for k, v in vars(value).items()}
        mine = {k: v for k, v in held.items() if k[0] != "_" or isinstance(v, FunctionType)}
        return value.__bases__, mine
    names = sorted({name for code in codes_within(value.__code__) for name in code.co_names})
    space: Mapping[str, Any] = value.__globals__
    used = [space[name] for name in names if name in space and name != "__file__"]
    for module in filter(is_users_own, list(used)):
        used += [vars(module)[name] for name in names if name in vars(module)]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            used.append(cell.cell_contents)
    return used, value.__defaults__, value.__kwdefaults__
