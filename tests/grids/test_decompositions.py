"""On real ranks, whose ghost cells come by MPI, the answer is PyTorch's on the whole domain."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from support.jobs import succeed

from longship import Programme

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
from support.grids import exported, network, on_whole_block  # noqa: E402

pytestmark = pytest.mark.timeout(240)
DRIVER = Path(__file__).parents[1] / "support/split_grid.py"
HALO = 3
# Where each axis is cut. One launch serves them all, so a rank's block changes with every call.
PLANE = [
    [[0, 61], [0, 230]],
    [[0, 58, 61], [0, 230]],
    [[0, 61], [0, 3, 210, 230]],
    [[0, 17, 61], [0, 129, 230]],
    [[0, 5, 20, 53, 61], [0, 230]],
]
VOLUME = [
    [[0, 19], [0, 14], [0, 47]],
    [[0, 19], [0, 14], [0, 44, 47]],
    [[0, 3, 12, 19], [0, 14], [0, 47]],
    [[0, 19], [0, 5, 14], [0, 22, 47]],
]
LARGE = [[[0, 128]] * 3, [[0, 120, 128], [0, 128], [0, 128]]]
LOPSIDED = [[[0, 300], [0, 100]], [[0, 297, 300], [0, 100]]] * 15
# Each with its channels, its padding and its splits.
MODELS = {
    "padding2": ([2, 12, 12, 2], 1, PLANE),
    "shrinking2": ([2, 12, 2], 0, PLANE),
    "padding3": ([2, 6, 2], 1, VOLUME),
    "shrinking3": ([2, 4, 4, 2], 0, VOLUME),
    "lopsided": ([2, 48, 48, 2], 1, LOPSIDED),
    "large": ([1, 4, 1], 1, LARGE),
}
WAYS = ["module-fused", "onnx-fused", "onnx-onnxruntime"]
CASES = {
    "shm": [
        *(f"{model}-{way}" for model in list(MODELS)[:4] for way in WAYS),
        "padding2-dynamo-fused",
        "padding2-dynamo-onnxruntime",
        "shrinking2-module-python",
        "lopsided-onnx-fused",
        "large-onnx-fused",
    ],
    "mpi": ["padding2-onnx-fused", "shrinking3-onnx-fused", "padding3-onnx-onnxruntime"],
}


def in_form(form, module, path, width, axes):
    if form == "dynamo":
        example, sides = (torch.rand(1, width, 20, 30),), ({2: "rows", 3: "columns"},)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, example, path, dynamo=True, dynamic_shapes=sides)
        return path
    return module if form == "module" else exported(module, path, width, (12,) * axes)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder, wanted, cases = tmp_path_factory.mktemp("split"), {}, {}
    torch.manual_seed(0)
    for model, (channels, padding, splits) in MODELS.items():
        axes, width, forms = len(splits[0]), channels[0], {}
        module = network(axes, channels, activation=torch.nn.Tanh, padding=padding)
        x = np.random.default_rng(0).normal(size=[*(edges[-1] for edges in splits[0]), width])
        np.save(folder / f"{model}.npy", x)
        periodic = np.pad(x, [(HALO, HALO)] * axes + [(0, 0)], "wrap")
        wanted[model] = on_whole_block(module, periodic, HALO)
        for name in filter(lambda name: name.startswith(model), CASES["shm"]):
            _, form, backend = name.split("-")
            if form not in forms:
                forms[form] = in_form(form, module, folder / f"{name}.onnx", width, axes)
            fields = {"x": width}, {"y": width}
            programme = Programme(name, forms[form], *fields, halo=HALO, backend=backend)
            programme.save(folder / f"{name}.h5")
            cases[name] = f"{model}.npy", splits
    plan = {channel: {name: cases[name] for name in names} for channel, names in CASES.items()}
    (folder / "plan.json").write_text(json.dumps(plan))
    succeed(DRIVER, folder, "plan.json", ranks=4, limit=180)
    return folder, wanted


@pytest.mark.parametrize(
    "case", [f"{channel}/{name}" for channel, names in CASES.items() for name in names]
)
def test_the_answer_does_not_depend_on_the_decomposition(job, case):
    (folder, wanted), (channel, name) = job, case.split("/")
    model, _, backend = name.split("-")
    assert json.loads((folder / channel / "hosts.json").read_text())[name][0].startswith(backend)
    answers = np.load(folder / f"{case}.npy")
    assert len(answers) == len(MODELS[model][2])
    assert abs(answers - wanted[model]).max() < 1e-5 * abs(wanted[model]).max()
    if backend == "fused":
        assert (answers == np.load(folder / f"shm/{name}.npy")[0]).all()


def test_other_ranks_workers_take_pieces_of_the_largest_block(job):
    _, shared_tiles = json.loads((job[0] / "shm/hosts.json").read_text())["lopsided-onnx-fused"]
    assert shared_tiles > 0
