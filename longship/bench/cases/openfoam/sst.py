"""A step of simpleFoam on pitzDaily: SST with a tensor-basis network, beside the stock model."""

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from longship.bench.cases.openfoam.pitz_daily import STEP_SECONDS, amend, cell_values, copy_case
from longship.bench.cases.openfoam.step_timer import UNTIMED_STEPS, coupled_command, run, time_steps
from longship.bench.harness.timing import Figure, Result
from longship.errors import LongshipError
from longship.openfoam import Installation
from longship.plan.programme import Programme

TUTORIAL = "incompressible/simpleFoam/pitzDaily"

# Five invariants in, and a weighted sum of four basis tensors out (Ling, Kurzawski and Templeton,
# 2016). Dividing the gradient by |gradU| + omega keeps them bounded, so the flow stays stable.
_TENSOR_BASIS = """
<ir_version: 8, opset_import: ["" : 17]>
tensor_basis (float[cells, 3, 3] gradU, float[cells, 1, 1] k, float[cells, 1, 1] omega)
    => (float[cells, 3, 3] anisotropy)
<float two = {2}, float three = {3}, int64[1] second = {1}, int64[2] last = {2, 3}> {
    size = ReduceL2 <axes = [1, 2]> (gradU)
    rate = Add(size, omega)
    twice = Mul(rate, two)
    half = Div(gradU, twice)
    transposed = Transpose <perm = [0, 2, 1]> (half)
    s = Add(half, transposed)
    r = Sub(transposed, half)
    ss = MatMul(s, s)
    rr = MatMul(r, r)
    sr = MatMul(s, r)
    rs = MatMul(r, s)
    sss = MatMul(ss, s)
    rrs = MatMul(rr, s)
    rrss = MatMul(rr, ss)

    products = Concat <axis = 1> (ss, rr, sss, rrs, rrss)
    flat = Flatten(products)
    h0 = MatMul(flat, traces)
    z1 = Gemm(h0, weight0, bias0)
    h1 = LeakyRelu(z1)
    z2 = Gemm(h1, weight1, bias1)
    h2 = LeakyRelu(z2)
    z3 = Gemm(h2, weight2, bias2)
    h3 = LeakyRelu(z3)
    weights = Gemm(h3, weight3, bias3)

    commutator = Sub(sr, rs)
    joined = Concat <axis = 1> (s, commutator, ss, rr)
    basis = Reshape(joined, four_tensors)
    columns = Unsqueeze(weights, last)
    terms = Mul(columns, basis)
    sum = ReduceSum <keepdims = 0> (terms, second)
    diagonal = Mul(sum, identity)
    trace = ReduceSum(diagonal, both)
    mean = Div(trace, three)
    isotropic = Mul(mean, identity)
    b = Sub(sum, isotropic)
    twice_k = Mul(k, two)
    anisotropy = Mul(twice_k, b)
}
"""


def tensor_basis(path: Path) -> Programme:
    """Writes the graph to `path`, with seeded, untrained weights of PyTorch's default size."""
    constants = {"traces": np.kron(np.eye(5), np.eye(3).reshape(9, 1)), "identity": np.eye(3)}
    random = np.random.default_rng(0)
    for layer, (inputs, outputs) in enumerate(pairwise([5, 30, 30, 30, 4])):
        limit = inputs**-0.5
        constants[f"weight{layer}"] = random.uniform(-limit, limit, (inputs, outputs))
        constants[f"bias{layer}"] = random.uniform(-limit, limit, outputs)
    model = parser.parse_model(_TENSOR_BASIS)
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    for name, indices in {"four_tensors": [-1, 4, 3, 3], "both": [1, 2]}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array(indices), name))
    onnx.save(model, path)
    fields = {"gradU": 9, "k": 1, "omega": 1}
    return Programme("tensor_basis", path, fields, {"anisotropy": 9}, backend="fused")


def measure(foam: Installation, folder: Path, libs: str, rounds: int) -> Result:
    steps = rounds + UNTIMED_STEPS
    coupled, stock = folder / "coupled", folder / "stock"
    for case, model in (coupled, "longshipSST"), (stock, "kOmegaSST"):
        copy_case(foam, case, steps, TUTORIAL)
        amend(case / "constant/turbulenceProperties", f"RAS {{ RASModel {model}; }}")
        amend(case / "system/fvSolution", "SIMPLE { residualControl { p 0; } }")
        run(["blockMesh"], case)
    amend(coupled / "system/controlDict", libs)
    tensor_basis(folder / "network.onnx").save(folder / "network.h5")
    jobs = {
        "Longship": (coupled_command("simpleFoam", folder / "network.h5"), coupled),
        "stock kOmegaSST": (["simpleFoam"], stock),
    }
    times = time_steps(jobs, rounds)

    end = f"{steps * STEP_SECONDS:g}"
    ours, theirs = (cell_values(case / end / "U") for case in (coupled, stock))
    change = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    if not 1e-6 < change < 0.5:
        raise LongshipError(f"the network changes U by {change:.2g}, so the times mean nothing")
    # The two flows differ, so a step's work is the same only as far as these are.
    cycles = [
        Figure(f"pressure iterations a step, {name}", _pressure_iterations(log), "")
        for name, log in zip(jobs, times.logs, strict=True)
    ]
    work = f"a step of simpleFoam on pitzDaily, {len(ours) // 3:,} cells, with a tensor basis"
    figures = (*cycles, Figure("change in U", 100 * change, "%"))
    return replace(times.result(work), figures=figures)


def _pressure_iterations(log: str) -> float:
    return float(np.mean([int(n) for n in re.findall(r"Solving for p,.* (\d+)$", log, re.M)]))
