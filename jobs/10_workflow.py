"""Three nodes. Run it with: longship workflow run jobs/10_workflow.py --input size=0.01"""

from longship.workflow import Workflow


def mesh(size: float) -> int:
    return round(1 / size)


def integrate(cells: int) -> float:
    return sum(4 / (1 + ((cell + 0.5) / cells) ** 2) for cell in range(cells)) / cells


def report(pi: float, cells: int) -> str:
    return f"{pi:.6f} on {cells} cells"


workflow = Workflow("quadrature")
cells = workflow.add(mesh, size=workflow.input("size", float, default=0.1))
workflow.add(report, pi=workflow.add(integrate, cells=cells), cells=cells)
