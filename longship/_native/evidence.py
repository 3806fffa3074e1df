"""What a rank keeps of a request whose response was rejected."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Evidence(NamedTuple):
    message: str
    exchange: int
    committed: int
    time: float
    time_index: int
    generation: int
    rank: int
    cell_count: int  # of the rank
    rows: int  # in the request. More than len(cells) if only those around the culprit fit
    cells: NDArray[np.int64]
    inputs: dict[str, NDArray[np.float64]]  # (len(cells), width), in the solver's units
    output_dtypes: dict[str, np.dtype[Any]]
