"""A service template, as an orchestrator reads it."""

from pathlib import Path

from longship.workflow.graph.origin import Problem
from longship.workflow.tosca.elements import Grouping, NodeTemplate, Parameter


class EffectiveModel:
    """`EffectiveModel(ServiceGraph(path), inputs={...})`, or `EffectiveModel(path)`.

    `deploy.build(model)` is called only for a model with no errors and a value for every input.
    It raises Refusal for what `check` must fail on. What only `run` must refuse, such as a node
    that nothing can run, it appends to `workflow._obstacles`. The reader adds `warnings`.
    """

    path: Path
    name: str
    nodes: dict[str, NodeTemplate]  # each after those that it requires
    inputs: dict[str, Parameter]
    outputs: dict[str, Parameter]
    groups: dict[str, Grouping]
    policies: dict[str, Grouping]
    warnings: list[Problem]
