"""What a backend declares about itself."""

from dataclasses import dataclass
from numbers import Integral

from longship.errors import PlanError
from longship.plan.options import count

# In the order of the constants in longship_backend.h.
MEMORIES = ("host", "pinned_host", "device", "unified")
COMPLETIONS = ("synchronous", "event")

CHOICES = {"input_memory": MEMORIES, "output_memory": MEMORIES, "completion": COMPLETIONS}
COUNTS = ("preferred_batch", "alignment")

_FLAGS = "owns_threads", "concurrent", "persistent_device_state", "recreates_workspace", "coalesce"

MAX_ALIGNMENT = 4096
MAX_BATCH = 1 << 32
MAX_PROCESSES = 4096


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The defaults promise nothing: each request is evaluated whole, one at a time."""

    owns_threads: bool = False  # an evaluation has the whole node, and may start threads on it
    concurrent: bool = False  # several evaluations may run at once
    input_memory: str = "host"
    output_memory: str = "host"
    completion: str = "synchronous"
    persistent_device_state: bool = False  # so evaluations run one at a time
    recreates_workspace: bool = False  # a batch of another size needs a new workspace
    preferred_batch: int = 0  # rows are independent, and requests are cut into this many
    alignment: int = 0  # of each tensor and the workspace, in bytes
    processes: int | str = 0  # a Python model takes tiles in so many, or with "cores" one a worker
    coalesce: bool = False  # rows are independent, and waiting requests are joined into one call

    def __post_init__(self) -> None:
        for name in _FLAGS:
            if not isinstance(value := getattr(self, name), bool):
                raise PlanError(f"{name} must be True or False, not {value!r}")
        for name, allowed in CHOICES.items():
            if not isinstance(value := getattr(self, name), str) or value not in allowed:
                raise PlanError(f"{name} must be one of {allowed}, not {value!r}")
        for name in COUNTS:
            object.__setattr__(self, name, count(name, getattr(self, name)))
        if self.preferred_batch > MAX_BATCH:
            raise PlanError(
                f"preferred_batch may be at most {MAX_BATCH} rows, not {self.preferred_batch}. "
                "0 keeps each request whole."
            )
        if self.alignment > MAX_ALIGNMENT or self.alignment.bit_count() > 1:
            raise PlanError(
                f"alignment must be 0 or a power of two up to {MAX_ALIGNMENT} bytes, "
                f"not {self.alignment}"
            )
        self._check_processes()

    def _check_processes(self) -> None:
        given = self.processes
        if not (isinstance(given, str) and given == "cores"):
            is_whole = isinstance(given, Integral) and not isinstance(given, bool)
            if not (is_whole and 0 <= int(given) <= MAX_PROCESSES):
                raise PlanError(
                    f'processes must be "cores", or a whole number up to {MAX_PROCESSES}, '
                    f"not {given!r}"
                )
            object.__setattr__(self, "processes", int(given))
        for name in "owns_threads", "persistent_device_state":
            if given and getattr(self, name):
                raise PlanError(
                    f"{name} allows one evaluation at a time, and processes= is for several. "
                    "Leave one of them out."
                )
        if given and self.coalesce:
            raise PlanError(
                "coalesce joins requests, and processes= cuts them apart. Leave one of them out."
            )
