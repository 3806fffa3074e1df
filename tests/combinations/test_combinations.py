"""Features drawn together either give the reference's numbers, or are refused as the manual says.

LONGSHIP_TEST_CASES chooses other cases than the sample: `0-1999`, or `17,204` to repeat those two.
"""

import os
from functools import cache
from types import SimpleNamespace

import pytest
from combinations import refusals
from combinations.cases import EAGER, TORCH, TREES, draw
from combinations.runner import Runner
from support.compiled_jobs import needs

from longship.records.programme_file import compiling

pytest.importorskip("torch")
pytestmark = [needs("gfortran"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
CHOSEN = os.environ.get("LONGSHIP_TEST_CASES")
IMPORTING = TORCH, EAGER, TREES
ONCE_FAULTY = (
    *(9, 135),  # a model with state was refused for a wrong reason
    *(987, 1619),  # on a grid, a swap was refused because the outputs were joined differently
    *(551, 1325, 1533),  # likewise on a graph
)
REJECTED = 401  # it has a declined cell that nothing answers, which is rare


def chosen():
    for part in CHOSEN.split(","):
        first, _, last = part.partition("-")
        yield from range(int(first), int(last or first) + 1)


def is_quick(case):
    """Only one launch imports torch and scikit-learn. The others may run a stored program."""
    slow = [each for each in (case.model, case.exact, case.new) if each and each.kind in IMPORTING]
    if not slow or (case.language, case.channel) == ("Python", "shm"):
        return not any(each.runs == "processes" for each in slow)
    is_stored = case.saved and case.model.kind != EAGER and not (case.model.runs or case.sees)
    return slow == [case.model] and is_stored and not case.swap


@cache
def one_for_each_pair():
    """For each pair of the manual's table, the first case that is refused for it alone."""
    found = {}
    for case in map(draw, range(20_000)):
        at_launch = set(refusals.at_launch(case))
        apply = at_launch or set(refusals.at_update(case))
        if len(apply) == 1 and (at_launch or is_quick(case)):
            found.setdefault(apply.pop(), case.number)
        if len(found) == len(refusals.TABLE):
            break
    return found


def sample():
    quick = (number for number in range(50) if is_quick(draw(number)))
    return sorted({*quick, *one_for_each_pair().values(), *ONCE_FAULTY, REJECTED})


def test_every_pair_in_the_manual_is_tried():
    assert set(one_for_each_pair()) == set(refusals.TABLE) != set()


@pytest.fixture
def compiles_here(monkeypatch):
    """Saving would start a process, and import torch or scikit-learn in it, for each programme."""

    def run(folder, **_):
        compiling.main(folder)

    monkeypatch.setattr(compiling, "python_command", lambda _, arguments: arguments[0])
    monkeypatch.setattr(compiling, "os", SimpleNamespace(_exit=lambda _: None))
    stand_in = SimpleNamespace(**vars(compiling.subprocess) | {"run": run})
    monkeypatch.setattr(compiling, "subprocess", stand_in)


@pytest.mark.timeout(3600 if CHOSEN else 300)
def test_combinations(tmp_path, compiles_here):
    numbers = list(chosen() if CHOSEN else sample())
    runner = Runner(tmp_path)
    runner.run(numbers)
    print(f"{len(numbers)} cases: {dict(runner.tally)}")
    assert not runner.faults, f"LONGSHIP_TEST_CASES={','.join(map(str, runner.faults))}"
    assert runner.tally.total() == len(numbers)
    if not CHOSEN:
        assert {value for what, value in runner.met if what == "status"} >= set(range(6))
        assert {value for what, value in runner.met if what == "code"} == {0, 2, 3}
