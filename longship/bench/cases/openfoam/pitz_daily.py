"""OpenFOAM's pitzDaily LES tutorial, and its Smagorinsky model as a programme."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper, parser

from longship.bench.cases.openfoam.step_timer import UNTIMED_STEPS, coupled_command, run, time_steps
from longship.bench.harness.timing import Result
from longship.errors import LongshipError
from longship.openfoam import Installation
from longship.plan.programme import Programme

TUTORIAL = "incompressible/pisoFoam/LES/pitzDaily"
STEP_SECONDS = 1e-5

# sqrt(k) is the root of (Ce / delta) x^2 + 2/3 tr(D) x - 2 Ck delta |dev(D)|^2, where the subgrid
# energy's production and dissipation balance. Then nut = Ck delta sqrt(k).
_SMAGORINSKY = """
<ir_version: 8, opset_import: ["" : 17]>
smagorinsky (double[cells, 9] gradU, double[cells, 1] delta) => (double[cells, 1] nut) {
    deviator = MatMul(gradU, to_deviator)
    squares = Mul(deviator, deviator)
    discriminant_part = MatMul(squares, to_4ac)
    b = MatMul(gradU, to_b)
    b_squared = Mul(b, b)
    discriminant = Add(b_squared, discriminant_part)
    root = Sqrt(discriminant)
    numerator = Sub(root, b)
    area = Mul(delta, delta)
    scaled_area = Mul(area, factor)
    nut = Mul(numerator, scaled_area)
}
"""


def measure(foam: Installation, folder: Path, libs: str, rounds: int) -> Result:
    """A step of pisoFoam with Smagorinsky from a programme, beside the stock model."""
    steps = rounds + UNTIMED_STEPS
    coupled, stock = folder / "coupled", folder / "stock"
    for case, model in (coupled, "longshipNut"), (stock, "Smagorinsky"):
        copy_case(foam, case, steps)
        amend(case / "constant/turbulenceProperties", f"LES {{ LESModel {model}; }}")
        run(["blockMesh"], case)
    amend(coupled / "system/controlDict", libs)
    smagorinsky(folder / "nut.onnx").save(folder / "nut.h5")
    jobs = {
        "Longship": (coupled_command("pisoFoam", folder / "nut.h5"), coupled),
        "stock Smagorinsky": (["pisoFoam"], stock),
    }
    times = time_steps(jobs, rounds)

    end = f"{steps * STEP_SECONDS:g}"
    got, wanted = (cell_values(case / end / "nut") for case in (coupled, stock))
    if not np.linalg.norm(got - wanted) <= 1e-6 * np.linalg.norm(wanted):
        raise LongshipError("nut differs from the stock model's, so the times mean nothing")
    return times.result(f"a step of pisoFoam on pitzDaily, {len(wanted):,} cells")


def smagorinsky(path: Path, ck: float = 0.094, ce: float = 1.048) -> Programme:
    """Writes the float64 graph to `path`. The defaults are OpenFOAM's."""
    diagonal = np.eye(3).reshape(9, 1)
    transpose = np.eye(9).reshape(3, 3, 9).swapaxes(0, 1).reshape(9, 9)
    constants = {
        "to_deviator": (np.eye(9) + transpose) / 2 - diagonal @ diagonal.T / 3,
        "to_4ac": np.full((9, 1), 8 * ck * ce),
        "to_b": 2 / 3 * diagonal,
        "factor": np.array(ck / (2 * ce)),
    }
    model = parser.parse_model(_SMAGORINSKY)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(model, path)
    return Programme("smagorinsky", path, {"gradU": 9, "delta": 1}, {"nut": 1})


def copy_case(foam: Installation, case: Path, steps: int, tutorial: str = TUTORIAL) -> None:
    """The copy has no function objects, and writes only its last step, with every digit."""
    if not (source := foam.tutorials / tutorial).is_dir():
        raise LongshipError(f"{source} is missing. Install OpenFOAM's tutorials.")
    shutil.copytree(source, case)
    amend(
        case / "system" / "controlDict",
        f"#remove functions\ndeltaT {STEP_SECONDS}; endTime {steps * STEP_SECONDS};"
        f"writeControl timeStep; writeInterval {steps}; writeFormat ascii; writePrecision 17;",
    )


def amend(dictionary: Path, entries: str) -> None:
    """A later entry replaces an earlier one, and sub-dictionaries merge."""
    with dictionary.open("a") as file:
        file.write(f"\n{entries}\n")


def cell_values(field: Path) -> NDArray[np.float64]:
    """Reads the internal values of an ASCII field that is not uniform."""
    listed = field.read_text().partition("internalField")[2].partition(";")[0].partition("(")[2]
    return np.array(listed.replace("(", " ").replace(")", " ").split(), dtype=np.float64)
