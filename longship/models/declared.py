"""Makes a backend run as its capabilities say."""

from longship.models.loaded import LoadedModel
from longship.plan.programme import Programme


def as_declared(programme: Programme, model: LoadedModel) -> LoadedModel:
    return model
