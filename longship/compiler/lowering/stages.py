"""Cuts a stencil's program at its shifts, into stages that are programs of one cell.

A stage keeps what later ones need in planes, and they read those through taps. Stage 0 is the
inputs. native/grids/stencil.c runs them.
"""

from dataclasses import replace

import numpy as np

from longship._native.backend import TensorType
from longship._native.backends.grid import Stage, Stages, Taps
from longship.compiler.ir.program import Node, Parameters, Program, Values
from longship.compiler.lowering.steps import lower_merged
from longship.compiler.passes.merging import merged
from longship.compiler.passes.pruning import pruned
from longship.compiler.unsupported import Unsupported

# A stage also computes the lanes between a piece's lines, whose values are no cell's.
_NOT_IN_STAGES = {
    "check": "checks whole numbers or indices",
    "lookup": "looks values up in a table",
    "pick": "chooses values by an index",
    "trees": "has decision trees",
}


def lower_stencil(program: Program, axes: int) -> Stages:
    """Of a pruned program."""
    for node in program.nodes:
        if node.operation in _NOT_IN_STAGES:
            raise Unsupported(
                f"it {_NOT_IN_STAGES[node.operation]}, which a compiled stencil cannot",
                "do that in the solver, and pass the result as a field",
            )
    cutter = _Cutter(merged(program), axes)
    return Stages(program.dtype, cutter.stages(), cutter.outputs, list(map(len, program.outputs)))


class _Cutter:
    def __init__(self, program: Program, axes: int) -> None:
        self._program = program
        # By a value's number, so the constants' are at the end. Those are made in the first stage.
        count = program.end + len(program.constants)
        self._sources, self._offsets = np.arange(count), np.zeros((count, axes), np.int64)
        self._levels = np.ones(count, np.int64)
        self._levels[1 : 1 + program.input_count] = 0
        self._sources[program.end :] -= count
        by_level: dict[int, list[Node]] = {}
        for node in program.nodes:
            results, operands = node.results, node.operands
            if node.operation == "shift":
                self._sources[results], self._offsets[results] = operands, node.parameters.arrays[0]
                self._levels[results] = self._levels[operands]
                continue
            is_shifted = self._sources[operands] != operands
            self._levels[results] = level = max(1, (self._levels[operands] + is_shifted).max())
            by_level.setdefault(level, []).append(node)
        self._nodes = [by_level.get(level, []) for level in range(self._levels.max() + 1)]
        self._planes: list[dict[int, int]] = [{} for _ in self._nodes]  # each one's, by value
        self._planes[0] = {1 + column: column for column in range(program.input_count)}
        self.outputs = self._taps(np.concatenate(program.outputs))

    def _taps(self, values: Values) -> Taps:
        planes = [
            self._planes[level].setdefault(source, len(self._planes[level]))
            for source, level in zip(
                self._sources[values].tolist(), self._levels[values], strict=True
            )
        ]
        return Taps(self._levels[values], np.array(planes, np.int64), self._offsets[values])

    def stages(self) -> list[Stage]:
        """From the last back, since a stage's planes and extent are what the later ones read."""
        no_offset = np.zeros(self._offsets.shape[1], np.int64)
        stages: list[Stage] = []
        readers = [(self.outputs, no_offset, no_offset)]
        for level in reversed(range(len(self._nodes))):
            read = [(taps.offsets[taps.stages == level], low, high) for taps, low, high in readers]
            lows = np.concatenate([offsets + low for offsets, low, _ in read])
            highs = np.concatenate([offsets + high for offsets, _, high in read])
            if not len(lows):
                lows = highs = no_offset[None]
            low, high = lows.min(axis=0), highs.max(axis=0)
            program, taps = self._stage(level) if level else (None, self._taps(no_offset[:0]))
            backend = lower_merged(program).backend if program else None
            depths = high - highs.min(axis=0) + 1
            stages.append(Stage(backend, len(self._planes[level]), taps, low, high, depths))
            readers.append((taps, low, high))
        return stages[::-1]

    def _stage(self, level: int) -> tuple[Program, Taps]:
        def is_tap(values: Values) -> Values:
            return np.asarray((values > 0) & (self._levels[values] < level))

        nodes, direct = [], []
        for node in self._nodes[level]:
            if node.operation == "product" and is_tap(node.operands).all():
                # Plane by plane, so that the loads which miss the cache do not come all at once.
                order = np.argsort(self._sources[node.operands[0]], kind="stable")
                direct.append(node.operands[:, order].ravel())
                weights, bias = node.parameters.arrays
                node = node._replace(
                    operation="convolution",
                    operands=0 * node.operands,
                    parameters=Parameters((weights[order], bias)),
                )
            nodes.append(node)
        # A program needs an input or a node, even if it gives only constants.
        read = np.concatenate([node.operands.ravel() for node in nodes] or [np.ones(1, np.int64)])
        copied = np.unique(read[is_tap(read)])

        numbers, first = self._sources.copy(), 1 + len(copied)
        numbers[copied] = 1 + np.arange(len(copied))
        for index, node in enumerate(nodes):
            nodes[index] = node._replace(operands=numbers[node.operands], first=first)
            numbers[node.results] = nodes[index].results
            first += node.size
        stage = replace(
            self._program,
            inputs=[TensorType(self._program.dtype, len(copied))] * bool(len(copied)),
            nodes=nodes,
            outputs=[numbers[list(self._planes[level]) or [0]]],
        )
        self._planes[level] = self._planes[level] or {0: 0}
        return pruned(stage), self._taps(np.concatenate([copied, *direct]))
