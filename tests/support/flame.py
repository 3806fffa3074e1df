"""OpenFOAM's counter-flow flame on a few cells, which start with reactants in them."""

import re
from pathlib import Path

import numpy as np
from support.openfoam import Case

from longship.bench.cases.openfoam.flame import TUTORIAL, set_mesh
from longship.bench.cases.openfoam.pitz_daily import copy_case

CELLS = 24
SPECIES = "O2", "H2O", "CH4", "CO2", "N2"
START_T = np.linspace(560, 900, CELLS)
START_FUEL = 0.005 + 0.003 * np.cos(np.arange(CELLS))


class Flame(Case):
    """With `settings`, even empty ones, it has longshipChemistry."""

    def __init__(self, foam, folder, settings=None, steps=4, ranks=1, mechanism=""):
        self.foam, self.folder, self.steps, self.ranks = foam, folder, steps, ranks
        self.solver = "reactingFoam"
        copy_case(foam.installation, folder, steps, TUTORIAL + mechanism)
        set_mesh(folder, CELLS // 2, 2)
        self.utility("blockMesh")
        self.amend("system/controlDict", "adjustTimeStep no;")
        self.start(T=START_T, CH4=START_FUEL, O2=np.full(CELLS, 0.2), N2=0.8 - START_FUEL)
        if settings is not None:
            self.amend("system/controlDict", foam.libs)
            self.chemistry("chemistryType { method longshipChemistry; }")
            self.chemistry(f"longshipChemistryCoeffs {{ {settings} }}")

    def chemistry(self, entries):
        self.amend("constant/chemistryProperties", entries)

    def start(self, **fields):
        for name, cells in fields.items():
            if not (file := self.folder / "0" / name).exists():
                file.write_text((self.folder / "0/Ydefault").read_text())
            listed = " ".join(map(repr, cells.tolist()))
            self.amend(f"0/{name}", f"internalField nonuniform List<scalar> {CELLS}({listed});")

    def make_turbulent(self, model):
        self.amend("constant/combustionProperties", model)
        turbulence = "simulationType RAS; RAS { RASModel kEpsilon; turbulence on; }"
        self.amend("constant/turbulenceProperties", turbulence)
        for name, units, value in ("k", "2 -2", 3), ("epsilon", "2 -3", 1e5), ("nut", "2 -1", 0):
            (self.folder / "0" / name).write_text(
                f"FoamFile {{ version 2.0; format ascii; class volScalarField; object {name}; }}\n"
                f"dimensions [0 {units} 0 0 0 0]; internalField uniform {value};\n"
                'boundaryField { ".*" { type zeroGradient; } frontAndBack { type empty; } }\n'
            )

    def write_rates(self):
        self.function('type writeObjects; libs (utilityFunctionObjects); objects ("RR.*");')

    def rates(self, species, step=None):
        """Of the last step, with a column for each species."""
        columns = []
        for name in species:
            (file,) = self.files(f"RR.{name}", step)
            listed = re.search(r"\nvalue\s+(?:uniform|nonuniform[^(]*\()([^;)]*)", file.read_text())
            columns.append(np.broadcast_to(np.array(listed[1].split(), float), CELLS))
        return np.stack(columns, axis=1)


def species_data(file: Path):
    """Each species' dictionary in a thermo file, as text."""
    return dict(re.findall(r"^(\S+)\n{(.*?)^}", file.read_text(), re.MULTILINE | re.DOTALL))


def numbers(text, key):
    return np.array(re.search(rf"{key}\s+\(?([^;)]*)", text)[1].split(), float)


def one_step_chemistry(foam):
    """A function from rows of T, rho, deltaT and Y to the change of Y, by Runge and Kutta's rule.

    Concentrations react at a fixed volume and keep their enthalpy, as in OpenFOAM's equations.
    """
    data = species_data(foam.installation.tutorials / TUTORIAL / "constant/thermo.compressibleGas")
    weights, low, high = (
        np.array([numbers(data[name], key) for name in SPECIES])
        for key in ("molWeight", "lowCpCoeffs", "highCpCoeffs")
    )
    weights, moles = weights[:, 0], np.array([-2, 2, -1, 1, 0])

    def slope(state):
        T, c = state[:, :1], state[:, 1:]
        nasa, powers = np.where(T[:, :, None] < 1000, low, high), T[:, :, None] ** np.arange(5)
        cp = (nasa[..., :5] * powers).sum(axis=2)
        h = T * (nasa[..., :5] * powers / np.arange(1, 6)).sum(axis=2) + nasa[..., 5]
        rates = 5.2e16 * np.exp(-14906 / T) * c[:, [2]] * c[:, [0]] ** 2 * moles
        return np.column_stack([-(h * rates).sum(axis=1) / (cp * c).sum(axis=1), rates])

    def change(x, substeps=100):
        rho, dt = x[:, [1]], x[:, [2]] / substeps
        state = start = np.column_stack([x[:, 0], rho * x[:, 3:] / weights])
        for _ in range(substeps):
            a = slope(state)
            b = slope(state + dt / 2 * a)
            c = slope(state + dt / 2 * b)
            state = state + dt / 6 * (a + 2 * b + 2 * c + slope(state + dt * c))
        return (state - start)[:, 1:] * weights / rho

    return change
