"""Programme files."""

import os

from longship.plan.programme import Programme


def save_programme(programme: Programme, path: str | os.PathLike[str]) -> None:
    raise NotImplementedError


def load_programme(path: str | os.PathLike[str]) -> Programme:
    raise NotImplementedError
