"""Picks the backend for a model file, an estimator, a module or a callable."""

from pathlib import Path

from longship.errors import PlanError
from longship.models.function import load_function
from longship.models.loaded import LoadedModel
from longship.plan.programme import Programme


def load_learned(programme: Programme) -> LoadedModel:
    model = programme.model
    if isinstance(model, Path):
        from longship.models.onnx import load_onnx  # slow to import

        return load_onnx(programme, model)
    if programme.backend != "auto":
        raise PlanError(
            f"{programme.name}: backend={programme.backend!r} is only for ONNX files. "
            "Leave it out, or export the model to ONNX."
        )
    if callable(model):
        return load_function(programme)
    raise PlanError(
        f"{programme.name}: a {type(model).__name__} cannot be a model. "
        "Pass the path of an ONNX file, or a callable."
    )
