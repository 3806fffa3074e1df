"""What `longship doctor` finds of the GPUs, and of what would stop each library from using them."""

import runpy
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from longship.backends.devices import driver
from longship.cli.doctor.finding import Finding, failed
from longship.errors import PlanError, shortened
from longship.launch.children import host_environment, python_command

_LIBRARIES = {"torch": "torch-gpu", "onnxruntime": "onnx-gpu"}  # with their findings' names
_ONLY_FOR = 'Only device="cuda" needs it.'


def examine_devices(timeout: int) -> Iterator[Finding]:
    try:
        names = driver.device_names()
        yield Finding("cuda", "ok", ", ".join(names))
    except PlanError as error:
        names, finding = [], failed("cuda", error)
        yield replace(finding, status="absent", remedy=f"{_ONLY_FOR} {finding.remedy}")
    for library, name in _LIBRARIES.items():
        if problem := _build_problem(library):
            yield Finding(name, "absent", problem)
        elif names:
            yield _tried(library, timeout)
        else:
            yield Finding(name, "absent", f"{library} is built for CUDA, but has no GPU here")


def _build_problem(library: str) -> str:
    """Importing either takes seconds, so this reads their files."""
    spec = find_spec(library)
    if not (spec and spec.origin):
        return f"{library} is not installed"
    folder = Path(spec.origin).parent
    if library == "torch":
        built = runpy.run_path(str(folder / "version.py"))
        is_for_cpus = not (built.get("cuda") or built.get("hip"))
        return f"torch {built['__version__']} is a build for CPUs only" * is_for_cpus
    has_provider = (folder / "capi/libonnxruntime_providers_cuda.so").exists()
    return "onnxruntime has no CUDA provider. That is in onnxruntime-gpu" * (not has_provider)


def _tried(library: str, timeout: int) -> Finding:
    """In a process of its own, since a library that does not suit the driver may crash."""
    name = _LIBRARIES[library]
    try:
        ran = subprocess.run(
            python_command(__name__, [library]),
            env=host_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return Finding(name, "warn", f"{library} did not answer in {timeout} s", _ONLY_FOR)
    if not ran.returncode:
        return Finding(name, "ok", f"{library} ran a small model on every GPU")
    said = [shortened(line, 400) for line in ran.stderr.splitlines() if line.strip()][-4:]
    return Finding(name, "warn", "\n| ".join([f"{library} cannot use the GPUs", *said]), _ONLY_FOR)


def main(library: str) -> None:
    from longship.backends.registry import load_model
    from longship.plan.spec import ProgrammeSpec

    if library == "torch":
        from longship.backends.pytorch.files import import_torch

        model = import_torch().nn.Linear(2, 2)
    else:
        model = _onnx_model()
    try:
        load_model(ProgrammeSpec("trial", model, {"x": 2}, {"y": 2}, device="cuda"))
    except PlanError as error:
        sys.exit(str(error).removeprefix("trial: "))


def _onnx_model() -> object:
    import numpy as np

    from longship.backends.common.files import StoredFile
    from longship.compiler.onnx_graph.schema import messages, tensor_of

    model = messages.ModelProto(ir_version=9)
    model.opset_import.add(version=17)
    model.graph.node.add(op_type="MatMul", input=["x", "w"], output=["y"])
    model.graph.initializer.append(tensor_of("w", np.array([[1, 2], [3, 4]], np.float32)))
    for values, name in (model.graph.input, "x"), (model.graph.output, "y"):
        tensor = values.add(name=name).type.tensor_type
        tensor.elem_type = messages.TensorProto.FLOAT
        tensor.shape.dim.add(dim_param="rows")
        tensor.shape.dim.add(dim_value=2)
    return StoredFile("onnx", "trial.onnx", model.SerializeToString())
