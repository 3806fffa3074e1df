"""Failures, mistakes and stop requests under a real pisoFoam."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from support.openfoam import Case, together

from longship import Programme
from longship.bench.cases.openfoam.pitz_daily import STEP_SECONDS, smagorinsky

NUT = "LESModel longshipNut;"


def report(case):
    return json.loads((case.folder / "run" / "report.json").read_text())


@contextmanager
def running_job(case):
    """A long run that has made its first step."""
    command = case.command(smagorinsky(case.folder / "nut.onnx"), options=["--grace", "3"])
    with subprocess.Popen(
        command,
        cwd=case.folder,
        env=case.foam.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            assert any(line.startswith("ExecutionTime") for line in job.stdout)
            yield job
        finally:
            job.terminate()


@pytest.mark.parametrize("ranks", [1, 2])
def test_killing_the_host_ends_the_job_and_is_named(foam, tmp_path, ranks):
    case = Case(foam, tmp_path / "case", NUT, steps=50_000, ranks=ranks)
    with running_job(case) as job:
        os.kill(report(case)["hosts"][0]["pid"], signal.SIGKILL)
        printed, _ = job.communicate(timeout=60)  # its end shows that no rank holds the pipe
    assert job.returncode == 1
    assert report(case)["status"] == "failed"
    assert "ModelHost" in report(case)["cause"]
    assert "SIGKILL" in report(case)["cause"]
    assert report(case)["cause"].splitlines()[0] in printed


def test_under_openfoams_own_mpiexec_with_the_file_in_a_dictionary(foam, tmp_path):
    started, own = (
        Case(foam, tmp_path / name, les, ranks=2)
        for name, les in (
            ("started", NUT),
            ("own", NUT + 'longshipNutCoeffs { programmeFiles ("models/a closure.h5"); }'),
        )
    )
    programme = smagorinsky(tmp_path / "nut.onnx")
    (own.folder / "models").mkdir()
    programme.save(own.folder / "models" / "a closure.h5")
    started.solve(programme)
    foam.succeed(*own.command(), "-case", own.folder, cwd=tmp_path)
    np.testing.assert_array_equal(own.cells("nut"), started.cells("nut"))
    found = json.loads((tmp_path / "runs" / "0001" / "report.json").read_text())
    assert (found["status"], found["ranks"]) == ("ok", 2)


def test_a_stop_request_writes_and_ends_every_rank_at_one_step(foam, tmp_path):
    case = Case(foam, tmp_path / "case", NUT, steps=50_000, ranks=2)
    with running_job(case) as job:
        job.send_signal(signal.SIGUSR1)
        printed, _ = job.communicate(timeout=60)
    assert job.returncode == 75, printed[-3000:]
    assert (report(case)["status"], report(case)["stopped"]) == ("ok", True)
    last = float(printed.rpartition("\nTime = ")[2].split()[0])
    assert np.isfinite(case.cells("nut", step=round(last / STEP_SECONDS))).all()
    assert [len(list(rank.glob("*/nut"))) for rank in case.folder.glob("processor*")] == [2, 2]


def zeros(inputs, outputs):
    width = sum(outputs.values())
    return Programme("model", lambda x: np.zeros((len(x), width)), inputs, outputs)


def test_mistakes_are_named_in_the_report(foam, tmp_path):
    nan = Programme("model", lambda x: x * np.nan, {"delta": 1}, {"nut": 1})
    sound = zeros({"p": 1}, {"nut": 1})
    mistakes = [
        (NUT, zeros({"T": 1}, {"nut": 1}), ["input 'T' needs a cell field named 'T'", "delta,"]),
        (NUT, zeros({"U": 1}, {"nut": 1}), ["'U' has width 1, but the field 'U' has 3"]),
        (NUT, zeros({"p": 1}, {"nu_t": 1}), ["longshipNut needs an output named nut"]),
        (NUT, zeros({"p": 1}, {"nut": 1, "two": 2}), ["output 'two' has width 2"]),
        (NUT, nan, ["output 'nut' is nan at cell 0"]),
        (f"{NUT} programme modle;", sound, ["'modle', and the run has: model"]),
        (f"{NUT} fields {{ q p; }}", sound, ["'q', which the programme does not declare"]),
        (f"{NUT} fields (U p);", sound, ["must be a dictionary, like `fields { pressure p; }`"]),
        (f"{NUT} programme 2d;", sound, ["`programme` in constant/turbulenceProp", "LES must"]),
        (NUT, zeros({"p": 1}, {"nut": 1, "a/b": 1}), ["cannot name a field 'a/b'"]),
        # OpenFOAM's own error, in the first step, after the adapter has attached.
        (NUT, sound, ["OpenFOAM exited with status 1", "lust"]),
    ]

    def refused(index, les, programme, phrases):
        case = Case(foam, tmp_path / str(index), les)
        case.amend("system/fvSchemes", "divSchemes { div(phi,U) Gauss lust; }")
        case.fail(programme)
        for phrase in phrases:
            assert phrase in report(case)["cause"]

    together(*(lambda i=i, m=m: refused(i, *m) for i, m in enumerate(mistakes)))


def test_a_programme_that_the_case_never_uses_is_named(foam, tmp_path):
    case = Case(foam, tmp_path / "case", f"{NUT} programme smagorinsky;")
    case.function("type longShip; programme model;")  # OpenFOAM goes on without it
    done = case.solve(smagorinsky(tmp_path / "nut.onnx"), zeros({"p": 1}, {"q": 1}))
    assert re.findall(r"used the programme '(\w+)'", done.stderr) == ["model"]


@pytest.mark.parametrize("les", [NUT, "LESModel Smagorinsky;"], ids=["model", "function"])
def test_a_solver_started_without_longship_says_how_to_start_it(foam, tmp_path, les):
    case = Case(foam, tmp_path / "case", les)
    case.function("type longship;")
    assert "longship run" in case.fail()
