"""The examples run as they are written."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import networks
from support.jobs import succeed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("ranks", [None, 3])
def test_first_exchange(tmp_path, ranks):
    printed = succeed(ROOT / "jobs/01_first_exchange.py", tmp_path, ranks=ranks).stdout
    # In simple shear, the strain rate's magnitude is the shear rate.
    assert printed.startswith(f"nut = {(0.17 * 0.01) ** 2 * 100:.4g}.")


def test_the_readmes_driver(tmp_path):
    driver = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    model = networks.save(networks.dense_network([10, 8, 1]), tmp_path / "nut.onnx")
    save = "\nnp.savez(f'rank{ship.comm.rank}', grad_u, delta, nut)"
    succeed(driver + save, tmp_path, ranks=2)
    grad_u, delta, nut = np.load(tmp_path / "rank1.npz").values()
    (expected,) = networks.reference(model, np.column_stack([grad_u.reshape(-1, 9), delta]))
    np.testing.assert_allclose(nut, expected[:, 0], atol=1e-5)
