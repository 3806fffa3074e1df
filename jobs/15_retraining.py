"""Retrains the flame's network when the solver finds itself outside the training range.

    longship workflow run jobs/15_retraining.py --run-dir runs/retrain
    longship submit --nodes 2 --ranks-per-node 1 --wait jobs/15_retraining.py --run-dir runs/retrain

The first network has seen nothing hotter than 1200 K. Compare widen.error_before with flame.error.
Kill either command at any moment, and add --resume.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from longship.workflow import Recipe, Template

trainer = import_module("02_train_rate")


class Trained(NamedTuple):
    model: str
    trained_to: float


class Wider(NamedTuple):
    ceiling: float
    error_before: float


def train(ceiling: float) -> Trained:
    model = Path(os.environ["LONGSHIP_WORKFLOW_DIR"], f"rate-to-{ceiling:.0f}K.onnx")
    trainer.train(model, hottest=ceiling, iterations=100)
    return Trained(str(model), ceiling)


def widen(hottest: float, error: float) -> Wider:
    return Wider(1.2 * hottest, error)


recipe = Recipe("retraining")
recipe.sensory_event("start", {"ceiling": float}, at_start=True)
recipe.sensory_event("out_of_range", {"hottest": float}, limit=3, awaited=False)
recipe.interaction(train)
recipe.interaction(Template(Path(__file__).with_name("15_retraining.yaml"), "flame"))
recipe.interaction(widen)
recipe["ceiling"].set(1200.0)
