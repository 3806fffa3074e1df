"""Types and values as longship_optimiser.h has them."""

import ctypes
import math
import re
from collections import deque
from ctypes import POINTER, c_char_p, c_double, c_int64, c_uint32, c_uint64
from typing import Any

import numpy as np

from longship.errors import LongshipError, PlanError
from longship.workflow.graph.types import BOOL, DOUBLE, INT, STRING, TypeCode

_NONE, _BOOL, _INT, _DOUBLE, _STRING, _SEQUENCE, _ARRAY, _STRUCT = range(8)
_ATOMS = {code.kind: code for code in (BOOL, INT, DOUBLE, STRING)}
_DEEPEST, _MOST_AXES, _MOST_ITEMS = 32, 32, 2**27


class Value(ctypes.Structure):
    pass


Value._fields_ = (
    ("kind", c_uint32),
    ("axes", c_uint32),
    ("name", c_char_p),
    ("integer", c_int64),
    ("real", c_double),
    ("text", c_char_p),
    ("count", c_uint64),
    ("items", POINTER(Value)),
    ("reals", POINTER(c_double)),
    ("integers", POINTER(c_int64)),
    ("shape", POINTER(c_uint64)),
)


def type_from(text: str) -> TypeCode:
    words = deque([*re.findall(r"\w+|\S", text), "the end"])

    def expect(*allowed: str) -> str:
        if words[0] not in allowed:
            raise PlanError(
                f"has the type {text[:200]!r}, in which {words[0]} stands where "
                f"{' or '.join(allowed)} should"
            )
        return words.popleft()

    def read(depth: int) -> TypeCode:
        if depth > _DEEPEST:
            raise PlanError(f"has a type that is nested more than {_DEEPEST} deep")
        if (kind := expect(*_ATOMS, "sequence", "array", "struct")) in _ATOMS:
            return _ATOMS[kind]
        expect("<")
        if kind != "struct":
            element = _ATOMS[expect("bool", "int", "double")] if kind == "array" else None
            code = TypeCode(kind, element=element or read(depth + 1))
            expect(">")
            return code
        members: dict[str, TypeCode] = {}
        while not members or expect(",", ">") == ",":
            name = expect(words[0] if words[0].isidentifier() else "a member's name")
            expect(":")
            members[name] = read(depth + 1)
        return TypeCode.struct("", members)

    code = read(0)
    expect("the end")
    return code


def to_c(value: Any) -> Value:
    """`value` has a type that `type_from` gives. The answer owns all that it points to."""
    if value is None:
        return Value(_NONE)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise LongshipError("an int for the library does not fit in 64 bits")
        return Value(_BOOL if isinstance(value, bool) else _INT, integer=value)
    if isinstance(value, float):
        return Value(_DOUBLE, real=value)
    if isinstance(value, str):
        if "\0" in value:
            raise LongshipError("a string for the library holds a NUL, at which C would cut it")
        return Value(_STRING, text=value.encode(errors="surrogateescape"))
    if isinstance(value, np.ndarray):
        return _array_to_c(value)
    is_struct = isinstance(value, dict)
    items = (Value * len(value))(*map(to_c, value.values() if is_struct else value))
    for index, name in enumerate(value if is_struct else ()):
        items[index].name = name.encode()
    return Value(_STRUCT if is_struct else _SEQUENCE, count=len(items), items=items)


def from_c(value: Value, depth: int = 0) -> Any:
    kind = value.kind
    if kind in (_BOOL, _INT):
        return bool(value.integer) if kind == _BOOL else value.integer
    if kind == _DOUBLE:
        return value.real
    if kind == _STRING:
        return _text(value.text, "a string whose text")
    if kind not in (_SEQUENCE, _ARRAY, _STRUCT):
        raise LongshipError(
            f"the library gave a value of kind {kind}. Use longship_double or such."
        )
    if depth > _DEEPEST or value.count > _MOST_ITEMS:
        raise LongshipError(
            f"the library gave a value with over {_MOST_ITEMS:,} items, or over {_DEEPEST} deep"
        )
    if value.count and not ((value.reals or value.integers) if kind == _ARRAY else value.items):
        raise LongshipError(f"the library gave a value whose {value.count} items are at NULL")
    if kind == _ARRAY:
        return _array_from_c(value)
    items = value.items[: value.count]
    if kind == _SEQUENCE:
        return [from_c(item, depth + 1) for item in items]
    return {_text(item.name, "a member whose name"): from_c(item, depth + 1) for item in items}


def _text(text: bytes | None, what: str) -> str:
    if text is None:
        raise LongshipError(f"the library gave {what} is NULL")
    return text.decode(errors="surrogateescape")


def _array_to_c(array: Any) -> Value:
    member, number = ("reals", c_double) if array.dtype.kind == "f" else ("integers", c_int64)
    if array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
        raise LongshipError("an int for the library does not fit in 64 bits")
    numbers = (number * array.size).from_buffer_copy(np.ascontiguousarray(array, number))
    shape = (c_uint64 * array.ndim)(*array.shape)
    return Value(_ARRAY, array.ndim, count=array.size, shape=shape, **{member: numbers})


def _array_from_c(value: Value) -> Any:
    shape = value.shape[: min(value.axes, _MOST_AXES)] if value.shape else [value.count]
    if value.axes > _MOST_AXES or math.prod(shape) != value.count:
        raise LongshipError(f"the library gave an array of {value.count} with the shape {shape}")
    if not value.count:
        return np.empty(shape)
    return np.ctypeslib.as_array(value.reals or value.integers, [value.count]).reshape(shape).copy()
