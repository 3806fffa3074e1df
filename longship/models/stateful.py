"""A stateful model as a backend."""

from longship.models.loaded import LoadedModel
from longship.plan.programme import Programme


def load_stateful(programme: Programme) -> LoadedModel:
    raise NotImplementedError
