"""A model, with the fields that it reads and writes."""

import os
from dataclasses import dataclass

from longship.plan.spec import ProgrammeSpec


@dataclass(frozen=True, init=False, eq=False)
class Programme(ProgrammeSpec):
    """`inputs` and `outputs` map each name to a width, a shape or a `Field`, in feature order.

    `bypass` rules fill cells without the model. `fallback` fills a cell whose prediction is out of
    bounds, where the response would otherwise be rejected.

    `exact` is a programme that answers the cells which a `valid` range declines, and `audit` is the
    share of the others on which it measures the model's error. `record` keeps a sample of its
    answers, and `learn` trains new versions of the model on them.

    With a `halo`, each array is a block of a structured grid with that many ghost cells on every
    side. The model takes `(1, channels, *grid)`, and only the inner cells are written.

    `device="cuda"` runs a PyTorch or an ONNX model on the node's GPUs, and `"cuda:1"` on that one.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HDF5 file. A PyTorch model or a forest goes in compiled too."""
        from longship.records.programme_file import save_programme  # slow to import

        save_programme(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Programme":
        """Read what `save` wrote. A file with a Python model or a plug-in can run code."""
        from longship.records.programme_file import load_programme

        arguments = load_programme(path).__getstate__()
        if "exact" in arguments:
            arguments["exact"] = Programme(**arguments["exact"].__getstate__())
        return Programme(**arguments)
