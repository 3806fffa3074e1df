"""One rank's share of the columns, and its traffic with the others."""

import os
from typing import TYPE_CHECKING

import numpy as np

from longship.demo.case import Array
from longship.errors import PlanError

if TYPE_CHECKING:
    from mpi4py import MPI


class Slab:
    """Columns `start` to `stop`. Without a communicator, it holds them all."""

    def __init__(self, columns: int, comm: "MPI.Intracomm | None") -> None:
        self._comm = comm
        self._rank, self._ranks = (comm.rank, comm.size) if comm is not None else (0, 1)
        if self._ranks > columns:
            raise PlanError(
                f"the flame has {columns} columns of cells, too few for {self._ranks} ranks. "
                f"Use at most {columns} ranks."
            )
        self.start = columns * self._rank // self._ranks
        self.stop = columns * (self._rank + 1) // self._ranks

    def fill_halos(self, *fields: Array) -> None:
        """Sets each field's first and last column from the neighbour, or mirrors it at a wall."""
        requests = []
        for tag, field in enumerate(fields):
            for neighbour, halo, edge in ((self._rank - 1, 0, 1), (self._rank + 1, -1, -2)):
                if self._comm is not None and 0 <= neighbour < self._ranks:
                    requests.append(self._comm.Irecv(field[halo], neighbour, tag))
                    requests.append(self._comm.Isend(field[edge], neighbour, tag))
                else:
                    field[halo] = field[edge]
        for request in requests:
            # Wait() would spin through its whole time slice when ranks outnumber cores.
            while not request.Test():
                os.sched_yield()

    def gather(self, field: Array) -> Array | None:
        """Collective. A copy of the whole field on rank 0, and None elsewhere."""
        parts = [field] if self._comm is None else self._comm.gather(field)
        return None if parts is None else np.concatenate(parts)
