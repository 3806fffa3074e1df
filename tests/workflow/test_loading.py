"""A workflow's file behaves under the command as it does under Python."""

import json

STUDY = """
import ctypes, multiprocessing, os
from concurrent.futures import ProcessPoolExecutor
from longship.workflow import Workflow

print("from Python")
os.system("echo from a shell")
ctypes.CDLL(None).puts(b"from C")

def square(x):
    return x * x

def spawns() -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(square, 7).result()

workflow = Workflow()
workflow.add(spawns)
"""


def test_it_may_print_and_its_tasks_may_spawn_its_functions(workstation):
    (workstation.folder / "study.py").write_text(STUDY)
    done = workstation.run("longship", "workflow", "run", "study.py", "--json")
    assert json.loads(done.stdout)["nodes"]["spawns"]["outputs"] == {"result": 49}
    assert all(f"from {source}" in done.stderr for source in ("Python", "a shell", "C"))
