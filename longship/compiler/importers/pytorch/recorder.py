"""Follows a model's operators as it runs, and builds its program from them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from longship.compiler.importers.pytorch import elementwise, layers, moves, reductions
from longship.compiler.importers.pytorch.memory import Memory, address_of, numbers_of
from longship.compiler.importers.pytorch.rules import Call, Rule
from longship.compiler.importers.pytorch.transformers import DECOMPOSITIONS
from longship.compiler.ir.rows import NeedsFloat64, Run
from longship.compiler.ir.tensor import Tensor
from longship.compiler.unsupported import Unsupported, attributed_to

RULES: dict[str, Rule] = {
    name: rule
    for module in (elementwise, layers, moves, reductions)
    for name, rule in module.RULES.items()
}
READS_VALUE = "use tensor operators, such as torch.where, in place of Python's if, item() or NumPy"
_ONLY_LISTED = 'use only the operators that docs/reference/compiler.md lists under "PyTorch"'
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_UNSET = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}
# They read only shapes and types.
_SHAPE_ONLY = _UNSET | {
    *("full_like", "ones_like", "zeros_like", "new_full", "new_ones", "new_zeros"),
    *("is_same_size", "_assert_tensor_metadata", "_has_same_storage_numel"),
}
# They take a shape from their second tensor, without calling an operator to read it.
_READ_SHAPES = {"tensor_split", "_reshape_from_tensor"}
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """While it is entered. A model may catch what it raises, so look at `problem` afterwards."""

    supports_higher_order_operators = True

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.memory, self._run = Memory(run.builder), run
        self.problem: Unsupported | NeedsFloat64 | None = None
        self._decomposing: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would take seconds to import

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        profiler = sys.getprofile()
        sys.setprofile(None)  # which watches only the model's own code
        try:
            if self.problem:
                raise self.problem
            return self._dispatch(operator, args, kwargs or {})
        except (Unsupported, NeedsFloat64) as problem:
            self.problem = self.problem or problem
            raise
        finally:
            sys.setprofile(profiler)

    def _dispatch(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not hasattr(operator, "_schema"):
            raise Unsupported(f"torch.{operator.name()} chooses what to run", READS_VALUE)
        name = _plain_name(operator)
        outer = next((each for each in self._decomposing if not _is_composite(each)), operator)
        label = f"the operator {outer.name().partition('.')[0]}"
        with attributed_to(label):
            tensors = _tensors([args, kwargs])
            shadowed = any(map(self.memory.is_shadowed, tensors)) and name not in _SHAPE_ONLY
            if name in _READ_SHAPES and any(map(self.memory.varies, tensors[1:])):
                raise Unsupported("makes a shape that depends on the inputs' values", READS_VALUE)
        rule = RULES.get(name) if shadowed and not _is_other_overload(operator) else None
        if not rule and (plainer := self._decomposition(operator, name, shadowed)):
            self._decomposing.append(operator)
            try:
                with self:
                    return plainer(*args, **kwargs)
            finally:
                self._decomposing.pop()
        with attributed_to(label):
            real = _by_name(operator, args, kwargs)
            written = self._check_effects(operator, real, rule)
            computes = shadowed and not _is_view(operator, name)
            varies = computes and any(map(self.memory.varies, tensors))
            if varies and not rule:
                raise _without_rule(operator)
            typed = (
                {n: tree_map_only(torch.Tensor, self.memory.read, v) for n, v in real.items()}
                if varies
                else {}
            )
        answer = operator(*args, **kwargs)
        with attributed_to(label):
            results = _tensors(answer) or written
            self._note_results(name, results, tensors)
            if varies and rule:
                given = rule.results(Call(operator, real, typed, results))
                for index, result in enumerate(results):
                    self.memory.write(result, given[index] if index < len(given) else None)
            elif computes:
                for result in filter(self.memory.is_shadowed, written):
                    self.memory.write(result, Tensor(numbers_of(result)))
        self._run.did(label)
        return answer

    def _decomposition(self, operator: Any, name: str, shadowed: bool) -> Callable[..., Any] | None:
        if _is_composite(operator):
            return partial(operator._op_dk, _COMPOSITE)
        plain = _is_view(operator, name) or _is_random(operator) or not shadowed
        if plain or operator in self._decomposing:
            return None
        if operator.namespace == "prims":
            return getattr(operator, "impl_aten", None)
        return DECOMPOSITIONS.get(name) or decomposition_table.get(operator)

    def _check_effects(
        self, operator: Any, real: Mapping[str, Any], rule: Rule | None
    ) -> list[Any]:
        """Returns the tensors that it writes."""
        if _is_random(operator) and not rule:
            raise Unsupported("draws random numbers", "pass the noise in as an input")
        if operator.namespace not in ("aten", "prims", "prim", "profiler"):
            raise Unsupported("is not one of PyTorch's own", _ONLY_LISTED)
        if torch.Tag.inplace_view in operator.tags:
            return []
        parameters = operator._schema.arguments
        written = _tensors(
            [real[p.name] for p in parameters if p.alias_info and p.alias_info.is_write]
        )
        if not all(map(self.memory.was_created, written)):
            raise Unsupported(
                "changes a tensor that outlasts the call", "keep no state in the model"
            )
        return written

    def _note_results(self, name: str, results: Sequence[Any], arguments: Sequence[Any]) -> None:
        older = set() if name == "lift_fresh" else set(map(address_of, arguments))
        for result in results:
            if address_of(result) not in older:
                self.memory.note_created(result)
            if name in _UNSET:
                result.untyped_storage().fill_(0)  # so that two recordings agree


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _plain_name(operator: Any) -> str:
    name: str = operator._opname
    own = operator.namespace == "aten"
    return (name if name.endswith("__") else name.removesuffix("_")) if own else operator.name()


def _is_composite(operator: Any) -> bool:
    with suppress(RuntimeError):  # the dispatcher lacks those that only TorchScript has
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE))
    return False


def _is_other_overload(operator: Any) -> bool:
    """One whose arguments are not those of the rule of its name, but which calls one that is."""
    return operator._opname in (
        "max",
        "min",
        "std",
        "std_mean",
        "var",
        "var_mean",
        "where",
    ) and _is_composite(operator)


def _is_view(operator: Any, name: str) -> bool:
    return bool(
        operator.is_view or torch.Tag.inplace_view in operator.tags or name in _UNDECLARED_VIEWS
    )


def _is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _by_name(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        p.name: args[index] if index < len(args) else kwargs.get(p.name, p.default_value)
        for index, p in enumerate(operator._schema.arguments)
    }


def _without_rule(operator: Any) -> Unsupported:
    if torch.Tag.data_dependent_output in operator.tags:
        return Unsupported("reads a value back into Python", READS_VALUE)
    if torch.Tag.dynamic_output_shape in operator.tags:
        return Unsupported("makes a shape that depends on the inputs' values", READS_VALUE)
    return Unsupported("is not one that the compiler has", _ONLY_LISTED)
