"""A whole exchange through a table, beside C in the solver's process, on one core."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from longship.bench.harness.c_compiler import compile_c
from longship.bench.harness.timing import Result, check_outputs, interleaved, one_core
from longship.coupling.python.ship import Longship
from longship.plan.programme import Programme
from longship.plan.table import Table

Array = NDArray[np.float64]
_BLOCKS = 8, 16, 64


def table(
    rounds: int = 15, grid: Sequence[int] = (64, 32, 32, 16), rows: int = 1_000_000
) -> Result:
    rng = np.random.default_rng(0)
    axes = [np.linspace(0, 1, length) ** 2 for length in grid]
    values = rng.normal(size=grid)
    x = rng.random((rows, len(grid))) ** 2  # every interval is as likely as any other
    ours, *theirs = np.zeros((1 + len(_BLOCKS), rows))
    programme = Programme("bench", Table(axes, values), {"x": len(grid)}, {"y": 1})
    with (
        TemporaryDirectory() as folder,
        one_core() as core,
        Longship.launch(programme, run_dir=folder) as ship,
    ):
        contestants: dict[str, Callable[[], object]] = {
            "Longship": partial(ship.exchange, "bench", {"x": x, "y": ours})
        }
        for block, y in zip(_BLOCKS, theirs, strict=True):
            name = f"C, {block} rows at a time"
            contestants[name] = _in_c(Path(folder), block, axes, values, x, y)
        timings = interleaved(contestants, rounds)
    for y in theirs:
        check_outputs(ours, y, "C", 1e-12)
    work = f"{'x'.join(map(str, grid))} table on uneven axes, {rows:,} scattered rows"
    return Result(work, f"CPU {core} only; {ship.hosts[0].backends['bench']}", timings)


def _in_c(
    folder: Path, block: int, axes: Sequence[Array], values: Array, x: Array, y: Array
) -> Callable[[], object]:
    flags = "-O3", "-march=native", "-shared", "-fPIC", f"-DAXES={len(axes)}", f"-DBLOCK={block}"
    library = compile_c(Path(__file__).with_name("table_peer.c"), folder / f"{block}.so", *flags)
    starts = np.array([axis.ctypes.data for axis in axes], np.uintp)
    arrays = starts, np.array(values.shape, np.uintp), values, x, y
    interpolate = ctypes.CDLL(str(library)).interpolate
    return partial(interpolate, *(array.ctypes for array in arrays), ctypes.c_size_t(len(x)))
