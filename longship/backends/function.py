"""A Python callable as a model. It may have side effects, so one for cells is never tried first."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

from longship._native.backends.callback import Batch
from longship.backends.common import python_models as python
from longship.backends.common.answers import AnswerReader
from longship.backends.common.kind import LoadedModel, ModelKind
from longship.compiler.binding import bind_inputs
from longship.errors import PlanError
from longship.plan.field import Field
from longship.plan.spec import ProgrammeSpec

_VARIADIC = [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]


def load_function(programme: ProgrammeSpec) -> LoadedModel:
    arguments, call = _calling(programme)
    reader = AnswerReader(programme)

    def evaluate(batch: Batch) -> None:
        values = [
            argument.own_value(array, programme)
            for argument, array in zip(arguments, batch.inputs, strict=True)
        ]
        reader.store(call(values, batch.threads), batch.outputs[0])

    return python.python_model(programme, evaluate, "a callable", arguments)


def _load_grid(programme: ProgrammeSpec) -> LoadedModel:
    from longship.backends.grids.in_python import load_function_grid

    return load_function_grid(programme, *_calling(programme))


def _load_graph(programme: ProgrammeSpec) -> LoadedModel:
    from longship.backends.graphs.in_python import load_function_graph

    return load_function_graph(programme, *_calling(programme))


def _calling(
    programme: ProgrammeSpec,
) -> tuple[list[python.Argument], Callable[[Sequence[Any], int], Any]]:
    """The call takes a value for each argument, and a number of threads."""
    arguments, positional = _arguments(programme.model, programme.inputs)
    keywords = [argument.binding.tensor for argument in arguments[positional:]]
    owns_threads = programme.capabilities and programme.capabilities.owns_threads

    def call(values: Sequence[Any], threads: int) -> Any:
        if owns_threads:
            python.use_torch_threads(threads)
        named = dict(zip(keywords, values[positional:], strict=True))
        return programme.model(*values[:positional], **named)

    return arguments, call


def _arguments(
    model: Callable[..., Any], inputs: Mapping[str, Field]
) -> tuple[list[python.Argument], int]:
    """Also how many go by position, which is all that some wrappers take, such as jax.vmap."""
    sole = python.sole_argument(inputs)
    signature = _signature(model)
    inner = _signature(inspect.unwrap(model, stop=lambda each: not _only_passes_on(each)))
    for candidate in filter(None, (signature, inner)):
        if not _takes_one_array(candidate) and (bound := _by_name(candidate, inputs)):
            return bound
    if signature and not _takes_one_array(signature):
        raise PlanError(
            f"the callable takes {signature}, but the inputs are {list(inputs)}. Give its "
            f"parameters those names, or let it take one array, of shape "
            f"(rows, {sole.binding.width}), with the inputs side by side."
        )
    return [sole], 1


def _by_name(
    signature: Signature, inputs: Mapping[str, Field]
) -> tuple[list[python.Argument], int] | None:
    parameters = [item for item in signature.parameters.values() if item.kind not in _VARIADIC]
    used = [item for item in parameters if item.name in inputs or item.default is item.empty]
    if {item.name for item in used} != inputs.keys():
        return None
    positional = sum(
        item is same_place and item.kind != item.KEYWORD_ONLY
        for item, same_place in zip(used, parameters, strict=False)
    )
    if any(item.kind == item.POSITIONAL_ONLY for item in used[positional:]):
        return None
    arguments = [
        python.number_argument(binding, inputs, item.annotation)
        or python.array_argument(binding, inputs)
        for item, binding in zip(used, bind_inputs(inputs, [p.name for p in used]), strict=True)
    ]
    return arguments, positional


def _signature(model: Callable[..., Any]) -> Signature | None:
    try:
        return inspect.signature(model, follow_wrapped=False)
    except (TypeError, ValueError):  # not every compiled function states its arguments
        return None


def _only_passes_on(model: Callable[..., Any]) -> bool:
    """As what jax.jit and most decorators return does."""
    signature = _signature(model)
    return not signature or [item.kind for item in signature.parameters.values()] == _VARIADIC


def _takes_one_array(signature: Signature) -> bool:
    try:
        signature.bind(None)
    except TypeError:
        return False
    return True


KIND = ModelKind(
    "function",
    load_function,
    backends=("python",),
    load_grid=_load_grid,
    load_graph=_load_graph,
    accepts=lambda model: callable(model) and not isinstance(model, type),
)
