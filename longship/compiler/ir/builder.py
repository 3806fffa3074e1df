"""Collects a program's nodes, and computes nothing twice."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from longship._native.backend import TensorType
from longship.compiler.ir.operations import COMMUTATIVE, ELEMENTWISE
from longship.compiler.ir.program import NO_PARAMETERS, Node, Parameters, Program, Values
from longship.compiler.ir.references import (
    MAX_ROWS,
    ONE,
    TAG_BITS,
    TAG_MASK,
    ZERO,
    References,
    mixes_rows,
    row_tags,
    values_of,
)
from longship.compiler.unsupported import Unsupported

MAX_ELEMENTS = 1 << 24  # of one tensor, over all the rows that a model is run on
MAX_OPERANDS = 1 << 25  # of a program
MAX_NODES = 50_000
_SHARED_INSTANCES = 128  # a larger node is shared only as a whole


def check_size(elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise Unsupported(
            f"needs an array of more than {MAX_ELEMENTS:,} values, and so much does not stay in "
            "cache with a row in each vector lane",
            "give each cell a smaller part of the grid",
        )


class Builder:
    def __init__(self, dtype: np.dtype[Any], inputs: Sequence[TensorType]) -> None:
        self.dtype, self._inputs = np.dtype(dtype), tuple(inputs)
        self.has_mixed_rows = False
        self.rows = 1  # on which the model is being run
        # Whether a whole number may be too large for float32.
        self.has_large_integers = any(t.dtype.kind in "iu" and t.dtype.itemsize > 2 for t in inputs)
        self._nodes: list[Node] = []
        self.input_count = sum(tensor.width for tensor in inputs)
        self._end = 1 + self.input_count
        self._operand_count = 0
        self._results: dict[tuple[str, bytes, bytes], int] = {}
        self._instances: dict[tuple[str, bytes], dict[bytes, int]] = {}
        self._parameters: dict[bytes, Parameters] = {}
        self._constants: dict[int, int] = {}  # by their bits
        self._numbers = np.empty(0)
        for number in 0.0, 1.0:
            self.constant(number)

    def inputs(self, rows: int) -> list[References]:
        """Each is (rows, width), or (1, width) if it is not per row."""
        if rows > MAX_ROWS:
            raise Unsupported(f"it holds a batch of more than {MAX_ROWS} rows", "export it anew")
        found, first, self.rows = [], 1, rows
        for tensor in self._inputs:
            check_size(rows * tensor.width)
            values = np.arange(first, first := first + tensor.width)[None]
            found.append(values << TAG_BITS | (row_tags(rows)[:, None] if tensor.per_row else 0))
        return found

    def constant(self, numbers: ArrayLike) -> References:
        check_size(np.size(numbers))
        with np.errstate(over="ignore"):
            bits = np.asarray(numbers).astype(self.dtype).astype(np.float64).view(np.int64)
        distinct, places = np.unique(bits, return_inverse=True) if bits.size > 1 else (bits, 0)
        table = self._constants
        found = np.array([table.setdefault(key, len(table)) for key in distinct.ravel().tolist()])
        return (
            np.reshape(-found.astype(np.int64)[places if bits.size else ...], bits.shape)
            << TAG_BITS
        )

    def numbers(self, constants: References) -> NDArray[np.float64]:
        if len(self._numbers) < len(self._constants):
            self._numbers = np.fromiter(self._constants, np.int64).view(np.float64)
        return np.asarray(self._numbers[-values_of(constants)])

    def parameters(self, *arrays: ArrayLike) -> Parameters:
        """Real numbers take the program's type."""
        given = map(np.asarray, arrays)
        with np.errstate(over="ignore"):
            typed = (
                np.array(a, self.dtype if a.dtype.kind == "f" else None, order="C") for a in given
            )
            made = Parameters(tuple(typed))
        return self._parameters.setdefault(made.digest, made)

    def elementwise(
        self, operation: str, operands: References, parameters: Parameters = NO_PARAMETERS
    ) -> References:
        """Instances that a constant settles make no node. None of these rules changes a bit."""
        if operation in COMMUTATIVE:
            operands = np.sort(operands, axis=1)
        results, left = np.empty(len(operands), np.int64), np.ones(len(operands), bool)

        def settle(where: NDArray[np.bool_], given: References) -> None:
            results[where] = given[where]
            left[where] = False

        if (operands <= 0).any():
            if operation == "multiply":
                settle(operands[:, 0] == ONE, operands[:, 1])
            elif operation == "select":
                condition, chosen, otherwise = operands.T
                settle(condition <= 0, np.where(condition == ZERO, otherwise, chosen))
                settle(chosen == otherwise, chosen)
            if (fixed := (operands <= 0).all(axis=1)).any():
                numbers = self.numbers(operands[fixed]).T
                with np.errstate(all="ignore"):
                    folded = ELEMENTWISE[operation].fold(*numbers, *parameters.arrays)
                results[fixed], left[fixed] = self.constant(folded), False
        results[left] = self.emit(operation, operands[left], 1, parameters)[:, 0]
        return results

    def emit(
        self,
        operation: str,
        operands: References,
        width: int = 1,
        parameters: Parameters = NO_PARAMETERS,
    ) -> References:
        """From (instances, arity) to (instances, width)."""
        check_size(len(operands) * width)
        if not len(operands):
            return np.empty((0, width), np.int64)
        tags = np.bitwise_or.reduce(operands, axis=1) & TAG_MASK
        self.has_mixed_rows = self.has_mixed_rows or mixes_rows(tags)
        distinct, places = distinct_rows(values_of(operands))
        node = Node(operation, distinct, self._end, width, parameters)
        firsts = self._whole(node) if len(distinct) > _SHARED_INSTANCES else self._singly(node)
        return np.asarray((firsts[places, None] + np.arange(width)) << TAG_BITS | tags[:, None])

    def _whole(self, node: Node) -> Values:
        content = hashlib.sha256(node.operands.data).digest() + bytes(
            str(node.operands.shape), "ascii"
        )
        key = node.operation, node.parameters.digest, content
        if (first := self._results.setdefault(key, node.first)) == node.first:
            self._append(node)
        return np.asarray(np.arange(first, first + node.size, node.width))

    def _singly(self, node: Node) -> Values:
        firsts: list[int] = []
        new: list[int] = []
        results = self._instances.setdefault((node.operation, node.parameters.digest), {})
        whole, length = node.operands.tobytes(), node.operands[0].nbytes
        free, width = node.first, node.width
        for index in range(len(node.operands)):
            content = whole[index * length : (index + 1) * length]
            key = content if length < 256 else hashlib.sha256(content).digest()
            firsts.append(first := results.setdefault(key, free))
            if first == free:
                new.append(index)
                free += width
        if new:
            self._append(node._replace(operands=node.operands[new]))
        return np.array(firsts)

    def _append(self, node: Node) -> None:
        self._nodes.append(node)
        self._end += node.size
        self._operand_count += node.operands.size + node.size
        self.check_growth(self.size, 0)

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of nodes and of operands so far."""
        return len(self._nodes), self._operand_count

    def check_growth(self, before: tuple[int, int], repeats: int) -> None:
        """Refuses early, if what was added since `before` will be added `repeats` times more."""
        nodes, operands = (
            now + (now - then) * repeats for now, then in zip(self.size, before, strict=True)
        )
        if operands > MAX_OPERANDS or nodes > MAX_NODES:
            raise Unsupported(
                f"takes the model past {MAX_NODES:,} steps or {MAX_OPERANDS:,} operands a row",
                "give each cell a smaller part of the grid",
            )

    def program(self, outputs: Sequence[Values]) -> Program:
        constants = self.numbers(-np.arange(len(self._constants)) << TAG_BITS).astype(self.dtype)
        return Program(self.dtype, constants, self._inputs, tuple(self._nodes), tuple(outputs))


@lru_cache(maxsize=64)
def hash_weights(count: int) -> NDArray[np.int64]:
    return np.frombuffer(hashlib.shake_128(b"rows").digest(8 * count), np.int64) | 1


def distinct_rows(values: Values) -> tuple[Values, Values]:
    """They come in the order of their latest operands, so a result is laid out as those are."""
    hashes = values @ hash_weights(values.shape[1])
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    distinct = values[firsts]
    if not np.array_equal(distinct[places], values):  # two rows share a hash
        distinct, places = values, np.arange(len(values))
    order = np.argsort(distinct.max(axis=1), kind="stable")
    return distinct[order], np.argsort(order)[places]
