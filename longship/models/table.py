"""A Table as a backend."""

from longship.models.loaded import LoadedModel
from longship.plan.programme import Programme


def load_table(programme: Programme) -> LoadedModel:
    raise NotImplementedError
