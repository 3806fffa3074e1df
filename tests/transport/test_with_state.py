"""A transport step is one transaction, with the model's state and among other pending requests."""

import numpy as np
import pytest
from support.meshes import box

from longship import Field, FieldError, Longship, LongshipError, Programme, StatefulEngineBackend


class Counting(StatefulEngineBackend):
    def initialise(self, cell_count):
        return {"n": np.zeros(cell_count)}

    def advance(self, state, inputs, step):
        return state["n"] + 1, {"n": state["n"] + 1}


def test_state_moves_only_with_the_fields(tmp_path, channel):
    grid = box(3)
    k = Field.transport(diffusivity="nu", source="n", flux=None)
    programmes = [
        Programme("k", Counting(), {"x": 1}, {"n": 1, "k": k}),
        Programme("other", np.sqrt, {"x": 1}, {"y": 1}),
    ]
    x, n, values = np.zeros((3, 27))
    fields = {"mesh": grid.mesh(), "dt": 1.0, "nu": 1.0, "x": x, "n": n, "k": values}
    with Longship.launch(programmes, run_dir=tmp_path, channel=channel) as ship:
        ship.exchange("k", fields)
        for _ in range(2):
            with pytest.raises(LongshipError, match="diffusivity"):
                ship.exchange("k", fields | {"nu": -1.0})
        ship.checkpoint(tmp_path / "c.h5")
        pending = ship.submit("k", fields)
        with pytest.raises(FieldError, match="overlaps the pending output 'k' of k"):
            ship.exchange("other", {"x": x, "y": values})
        ship.restore(tmp_path / "c.h5")
        with pytest.raises(FieldError, match="cancelled"):
            pending.wait()
        ship.exchange("k", fields)
    assert n.tolist() == [2] * 27
    np.testing.assert_allclose(values, 1 + 2, rtol=1e-6)
