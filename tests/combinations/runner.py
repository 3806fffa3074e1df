"""Takes cases from their numbers to a verdict."""

import re
from collections import Counter, defaultdict
from functools import cache, partial
from itertools import count
from pathlib import Path

from combinations import refusals, solvers
from combinations.cases import ONNX, TORCH, TREES, draw
from combinations.models import Pool
from combinations.programmes import programme
from combinations.reference import MODEL, OK, PLAN_ERROR
from combinations.trial import Trial
from support.compiled_jobs import FORTRAN, build_flags, call

from longship import LongshipError, PlanError, Programme
from longship._native import installed
from longship.backends.pickling import pickle_programme
from longship.host.loading import load_programme

HERE = Path(__file__).parent
PER_LAUNCH = 200


def check_refusal(code, message, expected):
    assert code == PLAN_ERROR, f"it was not refused, though the manual has {expected}. {message}"
    assert any(each.says in message for each in expected), f"{message} The manual has {expected}"


class Runner:
    def __init__(self, folder):
        self._folder, self._launches = folder, count()
        self.tally, self.met, self.faults = Counter(), set(), {}
        flags = build_flags()
        cc = partial(call, "cc", "-Wall", "-Wextra", "-Werror", cwd=folder)
        includes = [flag for flag in flags if flag.startswith("-I")]
        cc("-shared", "-fPIC", HERE / "plugin.c", *includes, "-lm", "-o", "plugin.so")
        cc(HERE / "solver.c", *flags, "-o", "C")
        sources = installed.fortran_source(), HERE / "solver.f90"
        call(*FORTRAN["gfortran-checked"], *sources, *flags, "-o", "Fortran", cwd=folder)
        self._pool = Pool(folder, folder / "plugin.so")
        self._attach_by_messages = cache(self._attach_by_messages)

    def run(self, numbers):
        launches = defaultdict(list)
        for case in map(draw, numbers):
            if expected := refusals.at_launch(case):
                self._judge(case, "refused at launch", self._refuse, case, expected)
            else:
                launches[case.language, case.channel].append(case)
        for (language, channel), cases in launches.items():
            for first in range(0, len(cases), PER_LAUNCH):
                jobs = []
                for case in cases[first : first + PER_LAUNCH]:
                    jobs += filter(None, [self._judge(case, None, self._job, case)])
                self._launch(language, channel, jobs)

    def _judge(self, case, verdict, function, *arguments):
        try:
            found = function(*arguments)
        except (AssertionError, LongshipError) as error:
            self._blame(case, error)
            return None
        self.tally.update(filter(None, [verdict]))
        return found

    def _blame(self, case, error):
        self.faults[case.number] = f"{type(error).__name__}: {error}\n    {case}"
        print(f"{case.name}: {self.faults[case.number]}", flush=True)

    def _refuse(self, case, expected):
        """By the code that a host runs at launch, since one refusal would end a whole launch."""

        def load():
            declared = programme(case, case.model, {"y": 1, "s": 1}, self._pool)
            if case.saved:
                declared = Programme.load(self._saved(declared, case.name))
            load_programme(case.name, pickle_programme(declared))

        if of_models := [each for each in expected if each.one != refusals.CHANNEL]:
            check_refusal(*solvers.outcome(load), of_models)
        else:
            check_refusal(*self._attach_by_messages(case.language), expected)

    def _attach_by_messages(self, language):
        case = next(each for each in map(draw, count()) if self._is_plain(each, language))
        return solvers.outcome(self._solve, language, "mpi", [self._job(case)])

    @staticmethod
    def _is_plain(case, language):
        return (
            case.language == language and case.model.kind == ONNX and not refusals.at_launch(case)
        )

    def _saved(self, declared, name):
        declared.save(path := self._folder / f"{name}.h5")
        return path

    def _job(self, case):
        trial = Trial(case, is_swapped=bool(case.new) and not refusals.at_update(case))
        first, new = programme(case, case.model, trial.limits, self._pool), None
        if case.saved:
            first = self._saved(first, case.name)
        if case.swap == "model":
            new = self._pool.model(case, case.new)
        elif case.swap:
            try:
                new = programme(case, case.new, trial.limits, self._pool)
            except PlanError as refusal:  # so it never gets as far as update
                check_refusal(PLAN_ERROR, str(refusal), refusals.at_update(case))
                new = self._folder / "absent.h5"
                trial.is_refused_early = True
                return solvers.Job(trial, self._as_given(case, first), new)
            if case.saved:
                new = self._as_given(case, self._saved(new, f"{case.name}-new"))
        return solvers.Job(trial, self._as_given(case, first), new)

    @staticmethod
    def _as_given(case, declared):
        return Programme.load(declared) if case.saved and case.language == "Python" else declared

    def _solve(self, language, channel, jobs):
        (folder := self._folder / f"launch{next(self._launches)}").mkdir()
        if language == "Python":
            return solvers.in_python(jobs, folder, channel)
        return solvers.compiled(jobs, folder, channel, self._folder / language)

    def _launch(self, language, channel, jobs):
        while jobs:
            try:
                results = self._solve(language, channel, jobs)
            except LongshipError as error:  # the others still get their turn
                if not (named := re.search(r"\bcase(\d+)", str(error))):
                    raise
                self._blame(draw(int(named[1])), error)
                jobs = [job for job in jobs if job.trial.case.name != named[0]]
                continue
            for (trial, *_), result in zip(jobs, results, strict=True):
                verdict = "worked" if trial.is_swapped or not trial.case.swap else "swap refused"
                self._judge(trial.case, verdict, self._check, trial, result)
            return

    def _check(self, trial, result):
        case = trial.case
        if not (expected := refusals.at_update(case)):
            assert result.update[0] == OK, f"the manual lacks this refusal: {result.update[1]}"
        elif not trial.is_refused_early:
            check_refusal(*result.update, expected)
        first, second = trial.check(result.steps)
        self.met |= first | second
        # Over the mpi channel, a request with no row for the model is not sent.
        if ("status", MODEL) in second or (("code", OK) in second and case.channel == "shm"):
            assert result.version == trial.is_swapped, f"version {result.version} answered"
        if result.backend and case.sees != "length":
            kind, runs = case.model.kind, case.model.runs
            is_fused = kind == ONNX or (kind in (TORCH, TREES) and not runs)
            assert result.backend.startswith("fused") == is_fused, result.backend
