"""All that the rest of Longship knows about a kind of model, and about a model once loaded."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from longship._native.backend import NativeBackend
from longship.backends.common.files import read_file
from longship.compiler.ir.program import Program
from longship.errors import PlanError
from longship.plan.capabilities import Capabilities
from longship.plan.field import Field
from longship.plan.spec import ProgrammeSpec

_NOT_FOR_C_BACKENDS = "recreates_workspace", "alignment", "owns_threads", "persistent_device_state"
# A model in a programme file: values that JSON can hold, and named arrays.
Packed = tuple[dict[str, Any], dict[str, NDArray[Any]]]
Reduce = Callable[[Any], tuple[Any, ...] | None]  # as pickle's reducer_override; None passes


class Columns(NamedTuple):
    """One Jacobian. Columns are counted through all of a backend's outputs, or all its inputs."""

    of: range
    wrt: Sequence[int]


class Devices(Protocol):
    """Those that hold a copy of a model."""

    @property
    def peak_bytes(self) -> int: ...

    def use_cpus(self, cpus: Collection[int]) -> None: ...


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    """What every kind of model becomes."""

    backend: NativeBackend
    # For each of the backend's tensors, the fields that are joined in it, in column order.
    input_fields: tuple[tuple[str, ...], ...]
    output_fields: tuple[tuple[str, ...], ...]
    kind: str  # of backend, such as "fused", "onnxruntime", "table", "plugin" or "python"
    reason: str  # why this backend, and how it runs, for people
    digest: str = ""  # of the model's content: every node must load the same one
    weight_bytes: int = 0
    # What the model declares of itself. Once through `as_declared`, what the host obeys.
    capabilities: Capabilities | None = None
    # The capabilities that a programme may not declare, because the backend has no use for them.
    unusable: tuple[str, ...] = _NOT_FOR_C_BACKENDS
    why_whole: str = ""  # why its requests cannot be cut into batches, if they cannot
    mixes_rows: str = ""  # why the answer for a row depends on the other rows, if it does
    warnings: tuple[str, ...] = ()  # shown once, at launch
    program: Program | None = None  # of a compiled model, before its steps were merged
    source: str = ""  # what was compiled, as in "an ONNX graph"
    # For a model with no `program`: makes a backend that also has an output for each Jacobian.
    differentiate: Callable[[Sequence[Columns]], NativeBackend] | None = None
    devices: Devices | None = None


def check_total_widths(
    programme: ProgrammeSpec, backend: NativeBackend, label: str, hint: str = ""
) -> None:
    """For a backend that has one tensor of inputs and one of outputs."""
    for role, fields, (tensor,) in (
        ("inputs", programme.inputs, backend.inputs),
        ("outputs", programme.outputs, backend.outputs),
    ):
        if (declared := sum(field.width for field in fields.values())) != tensor.width:
            raise PlanError(
                f"{label} has {tensor.width} {role}, but the programme declares {declared}. "
                f"Make the widths in {role}= add up to {tensor.width}.{hint}"
            )


class StatedFields(NamedTuple):
    """The fields or widths that a model states. A mapping is empty if it leaves a width open."""

    inputs: Mapping[str, Field | int]
    outputs: Mapping[str, Field | int]
    loaded: LoadedModel | None = None  # if the model had to be loaded to find them


class ModelKind(NamedTuple):
    """A kind's module has one, named `KIND`. It needs a way to know its objects or its files.

    The caller adds the programme's name to a PlanError from any of these functions.
    """

    name: str  # programme files store it, so it never changes
    load: Callable[[ProgrammeSpec], LoadedModel]  # runs in the ModelHost
    runs_code: bool = True  # whether loading a file of this kind can run code from it
    backends: tuple[str, ...] = ()  # the values of the programme's backend= that `load` obeys
    # Whether to compile this model on saving it, because loading it would import a library.
    stores_program: Callable[[Any], bool] | None = None
    # In place of `load`: with a device, with a halo, and if a field has a length of its own.
    load_on_device: Callable[[ProgrammeSpec], LoadedModel] | None = None
    load_grid: Callable[[ProgrammeSpec], LoadedModel] | None = None
    load_graph: Callable[[ProgrammeSpec], LoadedModel] | None = None

    # Objects of this kind
    types: tuple[type, ...] = ()
    accepts: Callable[[Any], bool] | None = None  # for classes that are slow to import
    pack: Callable[[Any], Packed] | None = None  # without it, a programme file holds a pickle
    unpack: Callable[[dict[str, Any], dict[str, NDArray[Any]]], Any] | None = None
    reduce: Reduce | None = None  # for objects that do not pickle as they are

    # Files of this kind. `load` gets a Path, or a StoredFile out of a programme file.
    suffixes: tuple[str, ...] = ()
    starts_file: Callable[[bytes], bool] | None = None  # for any other name. It must run no code
    read: Callable[[Path], bytes] = read_file  # gives what a programme file keeps of one

    # For `longship check` and `longship replay`
    wrap_file: Callable[[Path, str], Any] | None = None  # a file and --config as a model, or None
    stated_fields: Callable[[Any], StatedFields] | None = None
