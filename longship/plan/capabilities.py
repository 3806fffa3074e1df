"""What a backend declares about itself."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    owns_threads: bool = False
    concurrent: bool = False
    input_memory: str = "host"
    output_memory: str = "host"
    completion: str = "synchronous"
    persistent_device_state: bool = False
    recreates_workspace: bool = False
    preferred_batch: int = 0
    alignment: int = 0
