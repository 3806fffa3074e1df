"""Ports, described for another process. native/solver/programmes.c reads them in this order."""

from collections.abc import Iterator, Sequence
from typing import Any

from longship._native._core import ffi
from longship._native.port_spec import PortSpec, spec_for_c

# What a library of this version says of itself when it attaches.
LIBRARY_VERSION = f"7 {ffi.sizeof('ls_port_spec')}"


def manifest_of(specs: Sequence[PortSpec]) -> bytes:
    keep: list[Any] = [ffi.new("uint64_t[]", [len(specs)])]
    parts = [_array(keep[0], 1)]
    for spec in specs:
        for each in filter(None, (spec, spec.samples)):
            parts += _parts(spec_for_c(each, keep))
    return b"".join(parts)


def _parts(spec: Any) -> Iterator[bytes]:
    yield _array(spec, 1)
    yield _array(spec.fields, count := spec.input_count + spec.output_count)
    for field in spec.fields[0:count]:
        rows = 2 * field.has_bounds + 2 * field.has_valid + 3 * field.step_count
        yield _array(field.parameters, rows * field.width)
        yield _array(field.sources, field.source_count)
    yield _array(spec.rules, spec.rule_count)
    for rule in *spec.rules[0 : spec.rule_count], spec.fallback:
        yield _array(rule.fills, rule.fill_count)
        for fill in rule.fills[0 : rule.fill_count]:
            if fill.constant:
                yield _array(fill.constant, spec.fields[fill.output].width)
    if spec.exact:
        yield from _parts(spec.exact)


def _array(pointer: Any, count: int) -> bytes:
    return bytes(ffi.buffer(pointer, count * ffi.sizeof(ffi.typeof(pointer).item)))
