"""Lowers a service template to the ordinary graph."""

from longship.workflow.graph.lifecycle import Lifecycle
from longship.workflow.graph.origin import Refusal
from longship.workflow.graph.workflow import Workflow
from longship.workflow.tosca.deploy.lowering import Lowering
from longship.workflow.tosca.model import EffectiveModel


class Deployment(Lifecycle, Workflow):
    """A template that is the whole workflow."""

    def __init__(self, model: EffectiveModel) -> None:
        super().__init__(model.name)
        self._values = {name: each.value for name, each in model.inputs.items()}

    def _essence(self) -> tuple[object, ...]:
        return (self._values,)


def build(model: EffectiveModel) -> Workflow:
    deployment = Deployment(model)
    lowering = Lowering(model, deployment)
    if lowering.errors:
        raise Refusal(lowering.errors)
    deployment._obstacles += lowering.obstacles
    return deployment
