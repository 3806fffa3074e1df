"""A Plugin as a backend."""

from longship.models.loaded import LoadedModel
from longship.plan.programme import Programme


def load_plugin(programme: Programme) -> LoadedModel:
    raise NotImplementedError
