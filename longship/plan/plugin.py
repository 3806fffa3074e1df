"""A shared library as a model."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from longship.errors import PlanError

MAX_CONFIG_BYTES = 1 << 24


@dataclass(frozen=True, init=False)
class Plugin:
    """A library written against longship_backend.h. Its entry point is given `config`."""

    path: Path
    config: str

    def __init__(self, path: str | os.PathLike[str], config: str = "") -> None:
        name = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(name, str) or not name or "\0" in name:
            raise PlanError(f"a Plugin takes the path of a shared library, not {path!r}")
        _check_config(config)
        # The host may start after the solver has changed its folder.
        vars(self).update(path=Path(os.path.expanduser(name)).absolute(), config=config)

    @cached_property
    def name(self) -> str:
        return self.path.name


def _check_config(config: object) -> None:
    if not isinstance(config, str):
        raise PlanError(
            f"a Plugin's config must be text, not a {type(config).__name__}. "
            "Write it in a form that the plug-in parses, such as 'gain=2'."
        )
    try:
        encoded = config.encode()
    except UnicodeEncodeError as error:
        raise PlanError(f"a Plugin's config must be valid Unicode: {error}") from None
    if b"\0" in encoded or len(encoded) > MAX_CONFIG_BYTES:
        raise PlanError(
            f"a Plugin's config may have at most {MAX_CONFIG_BYTES} bytes, and no NUL. "
            "Put the data in a file, and pass its path."
        )
