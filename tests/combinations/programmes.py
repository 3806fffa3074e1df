"""A case as a user would declare it."""

from combinations import reference
from combinations.cases import EAGER, RUNTIME, TORCH, TREES, WIDTHS

from longship import Bypass, Capabilities, Field, Jacobian, Programme, Record, Scale

BACKENDS = {RUNTIME: "onnxruntime", EAGER: "python"}
CAPABILITIES = {
    "coalesce": Capabilities(coalesce=True),
    "processes": Capabilities(processes=2),
    "in the host": Capabilities(),
}


def scale(name, width):
    standard = Scale.standard(reference.mean_of(width), 2.5)
    return {
        None: None,
        "standard": standard,
        "minmax": Scale.minmax(1, 9, to=(-1, 1)),
        "affine": Scale.affine(-0.25, 1),
        "log": Scale.log(0.5),
        "box_cox": Scale.box_cox(0.25),
        "clip, log": [Scale.clip(1.5, 7), Scale.log()],
        "standard, clip": [standard, Scale.clip(-0.45, 0.85)],
    }[name]


def fields(case, model, options):
    def field(name):
        shape, scaled = WIDTHS[name], scale(model.scales[name], WIDTHS[name])
        if shape == 6 and case.shaped:
            shape = 2, 3
        uniform = name == "dt" and case.uniform
        return Field(shape, scale=scaled, uniform=uniform, **options.get(name, {}))

    outputs = {name: field(name) for name in model.outputs}
    if model.wrt:
        outputs["J"] = Jacobian("y", wrt=list(model.wrt))
    return {name: field(name) for name in reference.INPUTS}, outputs


def how_it_runs(model):
    if model.runs == "processes" and model.kind in (TORCH, EAGER, TREES):  # slow to import
        return {"backend": BACKENDS.get(model.kind), "capabilities": Capabilities(processes=1)}
    return {"backend": BACKENDS.get(model.kind), "capabilities": CAPABILITIES.get(model.runs)}


def programme(case, model, limits, pool):
    """With the launched model, or with the new one."""
    ranges = reference.VALID_INPUTS | {"y": (None, limits["y"])}
    options = {name: {"valid": ranges[name]} for name in case.valid}
    options["s"] = {"bounds": (None, limits["s"])} if case.bounded else {}
    options["dt"] = {"dtype": "int64"} if case.integer else {}
    inputs, outputs = fields(case, model, options)
    if case.sees == "length":
        inputs["edges"] = Field((2,), dtype="int64", length="edges")
        outputs["flux"] = Field(1, length="edges")
    more = how_it_runs(model)
    if model is case.model:
        more |= {"audit": case.audit, "record": Record(20) if case.record else None}
        if exact := case.exact:
            given = pool.model(case, exact, is_exact=True)
            more["exact"] = Programme(
                "exact", given, *fields(case, exact, {}), **how_it_runs(exact)
            )
    return Programme(
        case.name,
        pool.model(case, model),
        inputs,
        outputs,
        bypass=[
            Bypass("T", **reference.RULES[rule], fill=reference.fills(names, rule))
            for rule, names in enumerate(case.bypass)
        ],
        fallback=reference.fills(case.fallback, 2),
        halo=case.halo or None,
        **more,
    )
