"""What each rank of `longship demo` runs: the flame with the network, then with the exact rate.

A launcher gives its ranks no terminal. So rank 0 writes progress and the result as lines of JSON,
and the command shows them.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from longship import Longship, PlanError, Programme
from longship.demo import MARK
from longship.demo.case import Case
from longship.demo.outcome import TOLERANCE, Outcome, Run
from longship.demo.solver import Flame

FRAMES = 10
TICKS_A_FRAME = 10


def compare(case: Case, programme: Programme, run_dir: str | None) -> None:
    try:
        _burn_both(case, programme, run_dir)
    except PlanError as refusal:
        _tell(ok=False, cause=str(refusal))


def _burn_both(case: Case, programme: Programme, run_dir: str | None) -> None:
    with Longship.launch(programme, run_dir=run_dir, profile_every=100) as ship:
        flame = Flame(case, ship.comm)
        fields = {"T": flame.temperature, "Y": flame.fuel, "rate": flame.rate}
        exchange = ship.bind(programme.name, fields)
        learned = _burn(flame, "learned", lambda: exchange(time=flame.time, time_index=flame.step))

        reference = Flame(case, ship.comm)
        exact = _burn(reference, "exact", reference.use_exact_rate)
        ranks, backend = ship.comm.size, ship.hosts[0].backends[programme.name]
    if learned.frames:
        _publish(Outcome(case, ranks, backend, learned, exact), ship.run_dir)


def _burn(flame: Flame, name: str, update_rate: Callable[[], object]) -> Run:
    """Collective. Only rank 0's run has frames."""
    began, steps, ticks = time.perf_counter(), flame.case.steps, FRAMES * TICKS_A_FRAME
    frames = []
    for tick in range(ticks + 1):
        while flame.step < steps * tick // ticks:
            update_rate()
            flame.advance()
        if tick % TICKS_A_FRAME == 0 and (frame := flame.gather()):
            frames.append(frame)
        if frames:
            _tell(stage=f"{name} rate", step=flame.step, steps=steps)
    return Run(frames, time.perf_counter() - began)


def _publish(outcome: Outcome, run_dir: Path) -> None:
    data, picture = run_dir / "flame.h5", run_dir / "flame.png"
    outcome.save(data)
    picture.unlink(missing_ok=True)
    if can_draw := find_spec("matplotlib") is not None:
        from longship.demo.picture import draw

        draw(outcome, picture)
    case, runs = outcome.case, {"learned": outcome.learned, "exact": outcome.exact}
    ok = outcome.speed_error <= TOLERANCE
    too_far = f"the speeds are {outcome.speed_error:.1%} apart, and may be at most {TOLERANCE:.0%}."
    _tell(
        ok=ok,
        cause=None if ok else too_far,
        ranks=outcome.ranks,
        cells=case.columns * case.rows,
        steps=case.steps,
        backend=outcome.backend,
        flame_speed={name: run.speed(case) for name, run in runs.items()},
        seconds={name: run.seconds for name, run in runs.items()},
        error=outcome.speed_error,
        tolerance=TOLERANCE,
        run_dir=str(run_dir),
        data=str(data),
        picture=str(picture) if can_draw else None,
    )


def _tell(**message: Any) -> None:
    sys.stdout.write(f"{MARK}{json.dumps(message)}\n")
    sys.stdout.flush()
