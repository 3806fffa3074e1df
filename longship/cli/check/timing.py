"""Times a loaded model on made-up rows."""

import io
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import Any

import numpy as np

from longship._native.backend import NativeBackend
from longship.backends.common.kind import LoadedModel
from longship.backends.registry import kind_of
from longship.errors import LongshipError, shortened
from longship.plan.spec import ProgrammeSpec

# A table only reads, and loading any of the others has already called it on trial rows.
_SAFE_KINDS = "onnx", "pytorch", "estimator", "table"
_REQUESTS = 64, 256, 1024, 4096, 16384
_MOST_VALUES = 1 << 23  # of a request that is made larger
_LONG_CALL, _ALL_CALLS = 0.005, 0.2  # in seconds


def timing_of(programme: ProgrammeSpec, model: LoadedModel) -> dict[str, Any]:
    unmeasured = {"seconds_per_row": None, "rows": None}
    if programme._sees_neighbours:
        return unmeasured | {"why_not": "its time depends on the solver's grid or mesh"}
    if not (model.program or ((kind := kind_of(programme.model)) and kind.name in _SAFE_KINDS)):
        return unmeasured | {"why_not": "calling this kind of model may have effects"}
    try:
        with redirect_stderr(io.StringIO()):  # where a Python model's traceback goes
            seconds, rows = _quickest_call(model.backend)
    except LongshipError as error:
        cause = shortened(str(error).partition("\n")[0], 200)
        return unmeasured | {"why_not": f"it refuses made-up rows ({cause})"}
    return {"seconds_per_row": seconds / rows, "rows": rows, "why_not": None}


def _quickest_call(backend: NativeBackend) -> tuple[float, int]:
    draw = np.random.default_rng(0).uniform
    width = sum(tensor.width for tensor in backend.inputs + backend.outputs)
    for rows in _REQUESTS:
        call = backend.prepared(
            [draw(0.1, 1, (rows, t.width)).astype(t.dtype) for t in backend.inputs]
        )
        if (least := _seconds(call)) > _LONG_CALL or rows * width > _MOST_VALUES // 4:
            break
    end = time.perf_counter() + _ALL_CALLS
    while time.perf_counter() < end:
        least = min(least, _seconds(call))
    return least, rows


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
