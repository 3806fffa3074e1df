"""What a case's number stands for. Nothing here imports Longship.

Every programme has the inputs T, q and dt, and the outputs y and s. It may have the Jacobian J of
y. One on a graph also has the input `edges` and the output `flux`.
"""

import random
from dataclasses import dataclass, replace

# The kinds have the names that the manual's table gives them.
FUNCTION, ESTIMATOR, STATEFUL = "a function", "an estimator", "a model with state"
ONNX, RUNTIME = "fused ONNX", "ONNX Runtime"
TORCH, EAGER = "fused PyTorch", "PyTorch in Python"
TREES, TABLE, PLUGIN = "trees", "a table", "a plug-in"
NETWORKS = ONNX, RUNTIME, TORCH, EAGER
KINDS = FUNCTION, *NETWORKS, TREES, ESTIMATOR, TABLE, PLUGIN, STATEFUL
TAKE_NAMES = FUNCTION, *NETWORKS
DIFFERENTIABLE = ONNX, TORCH, EAGER, TABLE

WIDTHS = {"T": 1, "q": 6, "dt": 1, "y": 6, "s": 1}
SCALES = None, None, "standard", "minmax", "affine", "log", "box_cox", "clip, log", "standard, clip"


@dataclass(frozen=True)
class Model:
    kind: str
    weights: int  # which set of them
    dtype: str  # of its arithmetic
    by_name: bool  # it has an argument for each input
    scales: dict
    outputs: tuple = ("y", "s")
    wrt: tuple = ()  # J's inputs, if it has J
    runs: str | None = None  # "coalesce", "processes", or "in the host"


@dataclass(frozen=True)
class Case:
    number: int
    language: str
    channel: str
    saved: bool
    model: Model
    sees: str | None  # "halo" or "length"
    cells: tuple  # with any ghost cells
    halo: int
    shaped: bool  # q and y are declared as (2, 3), and not as 6
    uniform: bool  # dt is
    integer: bool  # the model takes dt as one
    in_place: bool  # y is q's array
    bypass: tuple  # for each rule, the outputs that it fills
    valid: tuple  # the fields that have a range
    bounded: bool  # s is
    fallback: tuple
    exact: Model | None
    audit: float
    record: bool
    active: str | None
    status: bool
    submit: bool
    swap: str | None  # what update is given: a "model" or a "programme"
    new: Model | None
    bad_input: bool  # the first exchange has a NaN in a cell that is read

    @property
    def name(self):
        return f"case{self.number}"

    @property
    def declines(self):
        return bool(self.valid or self.exact)


def draw(number):
    """Choices that are likely to be refused are rarer, so that most cases get to run."""
    rng = random.Random(number)

    def chance(usual, suits=True):
        return rng.random() < (usual if suits else 0.04)

    def kind_among(usual):
        return rng.choice(usual if chance(0.8) else KINDS)

    def model(kind, weights, scales, *, named):
        dtype = "float32" if kind == TREES else "float64"
        if kind in NETWORKS:
            dtype = rng.choice(["float32", "float32", "float64"])
        by_name = kind in TAKE_NAMES and (chance(0.5) if named is None else named)
        return Model(kind, weights, dtype, by_name, scales)

    def scales():
        return {name: rng.choice(SCALES) for name in WIDTHS}

    def filled(*choices):
        return tuple(name for name in rng.choice(choices).split() if name != "J" or wrt)

    language = rng.choice(["Python", "Python", "C", "Fortran"])
    kind = rng.choice(KINDS)
    sees = rng.choice(["halo", "length"]) if chance(0.3, kind in TAKE_NAMES) else None
    integer = sees != "halo" and chance(0.2, kind in TAKE_NAMES)
    named = {"halo": False, "length": True, None: integer or None}[sees]
    wrt = ()
    if chance(0.55, kind in DIFFERENTIABLE and not sees):
        wrt = rng.choice([("T", "q"), ("q", "T"), ("q",), ("T",), ("dt", "T")])
    runs = "coalesce" if chance(0.15, kind != STATEFUL and not sees) else None
    runs = "processes" if chance(0.03) else runs
    first = model(kind, 0, scales() | ({"dt": None} if integer else {}), named=named)
    first = replace(first, wrt=wrt, runs=runs)

    exact = None
    if chance(0.35, kind != STATEFUL):
        exact = model(kind_among([FUNCTION, ONNX, TABLE, PLUGIN]), 2, scales(), named=None)
        exact = replace(
            exact,
            outputs=rng.choice([("y",), ("y",), ("y", "s")]),
            wrt=wrt if chance(0.6, exact.kind in DIFFERENTIABLE) else (),
            # By default it has processes of its own, which are slow to start.
            runs="in the host" if exact.kind in (FUNCTION, ESTIMATOR, EAGER) else None,
        )
        if exact.kind == FUNCTION and chance(0.1):
            exact = replace(exact, runs=None)
    has_valid = chance(0.9 if exact else 0.35, kind != STATEFUL)
    valid = rng.choice([("T",), ("y",), ("T", "y"), ("q",)]) if has_valid else ()
    fallback = filled("s", "s y", "s y J") if chance(0.35) else ()

    swap = new = None
    if chance(0.35, kind != STATEFUL):
        swap = rng.choice(["model", "programme"])
        new_kind = kind if chance(0.4) else kind_among(TAKE_NAMES if sees else KINDS)
        new = replace(model(new_kind, 1, first.scales, named=named), wrt=wrt)
        # A bare model cannot name its backend, and a compiled solver can only name a file.
        if new_kind in (RUNTIME, EAGER) or (language != "Python" and new_kind != ONNX):
            swap = "programme"

    halo = rng.choice([1, 1, 2]) if sees == "halo" else 0
    if sees == "halo" or (not sees and chance(0.4)):
        cells = rng.randint(2, 9) + 2 * halo, rng.choice([2, 3, 5, 8, 19]) + 2 * halo
    else:
        cells = (rng.choice([0, 1, 2, 6, 7, 17, 33, 64, 65, 130]) if chance(0.98) else 4500,)
    return Case(
        number=number,
        language=language,
        channel="mpi" if chance(0.5, language == "Python") else "shm",
        saved=chance(0.4) or language != "Python",
        model=first,
        sees=sees,
        cells=cells,
        halo=halo,
        shaped=chance(0.5),
        uniform=chance(0.5),
        integer=integer,
        in_place=chance(0.2),
        bypass=tuple(filled("y s J", "y J", "y s", "s") for _ in range(rng.choice([0, 0, 1, 2]))),
        valid=valid,
        bounded=bool(fallback) or chance(0.03),
        fallback=fallback,
        exact=exact,
        audit=rng.choice([0, 0, 0.3, 1]) if exact else 0,
        record=chance(0.1, not sees),
        active=rng.choice([None, "mask", "list" if len(cells) == 1 else "mask"]),
        status=chance(0.85 if valid or wrt else 0.5),
        submit=chance(0.4),
        swap=swap,
        new=new,
        bad_input=chance(0.08),
    )
