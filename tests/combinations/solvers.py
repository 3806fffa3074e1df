"""Runs many cases in one launch, from Python or from a compiled solver.

Each solver makes a case's two exchanges, with any swap between them.
"""

import os
import subprocess
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from combinations.reference import FIELD_ERROR, OK, PLAN_ERROR, REJECTED
from combinations.trial import Trial

from longship import FieldError, Longship, PeerFailure, PlanError, ResponseRejected

CODES = {PlanError: PLAN_ERROR, FieldError: FIELD_ERROR, ResponseRejected: REJECTED}
TIMEOUT = 120


class Job(NamedTuple):
    trial: Trial
    programme: Any  # for a compiled solver, these two are files
    new: Any


class Result(NamedTuple):
    steps: list  # of a status code, a message and the block
    update: tuple  # a status code and a message
    version: int
    backend: str | None = None


def outcome(function, *arguments):
    try:
        function(*arguments)
    except tuple(CODES) as error:
        return CODES[type(error)], str(error)
    return OK, ""


def in_python(jobs, folder, channel):
    options = {"run_dir": folder / "run", "timeout": TIMEOUT, "capture_limit": 0}
    with Longship.launch([job.programme for job in jobs], channel=channel, **options) as ship:
        return [_solve(ship, job) for job in jobs]


def _solve(ship, job):
    trial, case = job.trial, job.trial.case
    block, steps, update = trial.before[0].copy(), [], (OK, "")

    def arguments(memory):
        fields = {name: array.view(memory) for name, array in trial.arrays.items()}
        return fields, {"active": fields.get(case.active), "status": fields.get("status")}

    fields, options = arguments(block)

    def exchange(step):
        block[:] = trial.before[step]
        if not case.submit:
            return ship.exchange(case.name, fields, time_index=step, **options)
        others = []
        try:
            for _ in range(2 * (case.model.runs == "coalesce")):  # for it to be joined with
                other, its_options = arguments(trial.before[1 - step].copy())
                with suppress(FieldError):
                    others.append(ship.submit(case.name, other, time_index=step, **its_options))
            pending = ship.submit(case.name, fields, time_index=step, **options)
        finally:
            block[:] = trial.meanwhile[step]
        for other in others:
            with suppress(ResponseRejected):
                other.wait()
        pending.wait()

    for step in range(2):
        if step and case.swap:
            update = outcome(ship.update, case.name, job.new)
        steps.append((*outcome(exchange, step), block.copy()))
    return Result(steps, update, ship.version(case.name), ship.hosts[0].backends[case.name])


def compiled(jobs, folder, channel, executable):
    lines = [str(len(jobs))]
    with open(folder / "before", "wb") as blocks:
        for trial, _, new in jobs:
            case, file = trial.case, os.path.relpath(new, folder) if new else "-"
            lines += [f"{case.name} {trial.size} {len(trial.arrays)} {case.submit:d}", file]
            lines += [array.line(name) for name, array in trial.arrays.items()]
            for step in range(2):
                blocks.write(trial.before[step].tobytes() + trial.meanwhile[step].tobytes())
    (folder / "cases").write_text("\n".join(lines) + "\n")
    variables = {"PROGRAMME": ":".join(str(job.programme) for job in jobs), "CHANNEL": channel}
    variables |= {"RUN_DIR": "run", "TIMEOUT": str(TIMEOUT), "CAPTURE_LIMIT": "0"}
    done = subprocess.run(
        [executable],
        cwd=folder,
        env=os.environ | {f"LONGSHIP_{name}": value for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=5 * TIMEOUT,
    )
    if done.returncode:
        raise (PlanError if done.returncode == PLAN_ERROR else PeerFailure)(done.stderr)
    # Each call's line is its code, or the version, and its message. It ends with a "|".
    said = (line.strip().partition(" ") for line in done.stdout.split("|\n")[:-1])
    said = iter([(int(code), message) for code, _, message in said])
    results = []
    with open(folder / "after", "rb") as blocks:
        for job in jobs:
            first, update, second, (version, _) = (next(said) for _ in range(4))
            steps = [
                (*each, np.fromfile(blocks, np.uint8, job.trial.size)) for each in (first, second)
            ]
            results.append(Result(steps, update, version))
    return results
