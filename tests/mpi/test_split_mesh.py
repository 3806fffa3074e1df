"""A message-passing network on a mesh that is split over the ranks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longship import Longship, Programme

pytestmark = pytest.mark.mpi(min_size=2)


def part_of(mesh, owned, layers):
    """The cells within `layers` edges of the owned ones, and the edges that reach them."""
    src, dst = mesh["edge_index"].T
    held = owned.copy()
    for _ in range(layers):
        edges = held[dst]
        held[src[edges]] = True
    local = np.cumsum(held) - 1
    fields = {"x": mesh["x"][held], "edge_attr": mesh["edge_attr"][edges]}
    return held, edges, fields | {"edge_index": local[mesh["edge_index"][edges]]}


def test_the_owned_cells_get_the_whole_meshs_answer(world, folder):
    pytest.importorskip("torch")
    from support import graphs

    if world.rank == 0:
        graphs.export_network(folder / "net.onnx")
    world.Barrier()
    models = {"module": graphs.Network(), "onnx": folder / "net.onnx"}
    programmes = [Programme(*pair, graphs.INPUTS, graphs.OUTPUTS) for pair in models.items()]
    mesh = graphs.mesh(60, 240)
    y, flux = graphs.in_pytorch(mesh)
    owned = np.arange(60) ** 2 * world.size // 60**2 == world.rank
    with Longship.launch(programmes, run_dir=folder) as ship:
        for name in models:
            for layers in graphs.ROUNDS, graphs.ROUNDS - 1:
                held, edges, fields = part_of(mesh, owned, layers)
                fields |= {"y": np.full((held.sum(), 3), 7.0), "flux": np.zeros(edges.sum())}
                ship.exchange(name, fields, active=owned[held])
                assert_allclose(fields["flux"], flux[edges, 0], atol=1e-5)
                assert set(fields["y"][~owned[held]].flat) == {7}
                is_right = np.allclose(fields["y"][owned[held]], y[owned], atol=1e-5)
                assert is_right == (layers == graphs.ROUNDS)
