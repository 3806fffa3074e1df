"""The residency planner: how data would cross each boundary between a request and its backend.

A request lies in pageable host memory that its rank shares with the ModelHost, and its response is
published as soon as the evaluation returns. Only a programme with a device has its batches staged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from longship.errors import PlanError
from longship.plan.capabilities import Capabilities

Route = Literal["direct", "staged", "unsupported"]

_STAGING = {
    "pinned_host": "page-locked memory",
    "device": "the device's memory",
    "unified": "memory that the device manages",
}


@dataclass(frozen=True)
class Boundary:
    name: str
    declared: str
    route: Route
    reason: str


_ON_A_DEVICE = (
    Boundary(
        "input",
        "device",
        "staged",
        "each part goes through a reused pinned buffer, while the one before is evaluated",
    ),
    Boundary(
        "output",
        "device",
        "staged",
        "each part comes through a reused pinned buffer, while the next is evaluated",
    ),
    Boundary("completion", "event", "staged", "the response waits for the last copy's event"),
)


def plan_residency(capabilities: Capabilities, device: str = "cpu") -> tuple[Boundary, ...]:
    if device != "cpu":
        return _ON_A_DEVICE
    return (
        _memory("input", capabilities.input_memory, "to"),
        _memory("output", capabilities.output_memory, "from"),
        _completion(capabilities.completion),
    )


def require_direct(plan: Sequence[Boundary]) -> None:
    if indirect := [boundary for boundary in plan if boundary.route != "direct"]:
        causes = " ".join(
            f"The {b.name} boundary ({b.declared}) is {b.route}: {b.reason}." for b in indirect
        )
        raise PlanError(
            f"the ModelHost accepts only direct, synchronous host tensors. {causes} Make any "
            "copies and waits inside the model's evaluation, and declare host memory and "
            "synchronous completion. For a PyTorch or an ONNX model, use device= instead."
        )


def _memory(name: str, memory: str, direction: str) -> Boundary:
    if memory == "host":
        return Boundary(name, memory, "direct", "the backend uses the request's memory in place")
    reason = f"each batch would be copied {direction} {_STAGING[memory]}"
    return Boundary(name, memory, "staged", reason)


def _completion(completion: str) -> Boundary:
    if completion == "synchronous":
        reason = "the outputs are ready when the evaluation returns"
        return Boundary("completion", completion, "direct", reason)
    reason = "the host cannot wait on a device's event, so outputs could be read unfinished"
    return Boundary("completion", completion, "unsupported", reason)
