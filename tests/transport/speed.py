"""A transport step beside SciPy's solvers: PYTHONPATH=tests python tests/transport/speed.py"""

import tempfile
import time
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import bicgstab, spsolve
from support.meshes import box, euler_system, swirl

from longship import Field, Longship, Programme

FIXED = {"x0": 1.0, "y1": 0.0}


def best(run, repeats=5):
    """The least processor time in ms, and the result."""
    times = []
    for _ in range(repeats):
        start = time.thread_time()
        result = run()
        times.append(time.thread_time() - start)
    return 1e3 * min(times), result


def compare(ship, n, dt):
    grid, rng = box(n), np.random.default_rng(0)
    old, s, flux = rng.random(n**3), rng.uniform(0.005, 0.02, n**3), grid.flux(swirl)
    fields = {"mesh": grid.mesh(), "flux": flux, "dt": dt, "s": s, "D": 0 * s, "x": 0 * s}
    advance = ship.bind("p", fields)
    ours, _ = best(lambda: (np.copyto(fields["x"], old), advance()))
    assembly, (matrix, rhs) = best(partial(euler_system, grid, old, dt, flux, s, 1, old, FIXED), 2)
    # SciPy gets a good numbering, a Jacobi scaling and the same unknown, all free of charge.
    order = reverse_cuthill_mckee(matrix.tocsr(), symmetric_mode=True)
    scaled = (sparse.diags_array(1 / matrix.diagonal()) @ matrix).tocsr()[order][:, order]
    residual = ((rhs - matrix @ old) / matrix.diagonal())[order]
    theirs, (change, failed) = best(partial(bicgstab, scaled, residual, rtol=1e-8), 3)
    assert not failed
    gap = abs(fields["x"][order] - old[order] - change).max()
    direct = best(partial(spsolve, matrix, rhs), 1)[0] if n < 30 else np.nan
    print(
        f"{n**3} cells, dt {dt}: whole exchange {ours:.1f} ms. SciPy: assembly {assembly:.1f}, "
        f"bicgstab {theirs:.1f}, spsolve {direct:.0f}. They differ by {gap:.0e}"
    )


x = Field.transport(diffusivity="D", source=1, sink="x", fixed=FIXED)
programme = Programme("p", abs, {"s": 1}, {"D": 1, "x": x})
for n, dt in (24, 0.01), (64, 0.01), (64, 1.0), (100, 0.01):
    with (
        tempfile.TemporaryDirectory() as folder,
        Longship.launch(programme, run_dir=folder, profile_every=5) as ship,
    ):
        compare(ship, n, dt)
    print(" ", *ship.telemetry.transport)
