"""One case's two exchanges: the memory before each, and what it must hold afterwards."""

import math

import numpy as np
from combinations import reference
from combinations.memory import lay_out
from combinations.reference import INPUTS, OK, UNWRITTEN


class Trial:
    def __init__(self, case, *, is_swapped):
        self.case, self.is_swapped = case, is_swapped
        self.is_refused_early = False  # the new programme cannot even be declared
        rng = self._rng = np.random.default_rng(case.number)
        self.count = math.prod(case.cells)
        self._edges = 2 * self.count + 1 if self.count else 0
        self._listed = round(self.count * rng.choice([0, 0.3, 0.7, 0.7, 0.7, 0.7, 0.9, 1]))
        self.arrays, self.size = lay_out(case, rng, self._edges, self._listed)
        self.before, self.meanwhile, self._given, self._active = zip(
            *(self._step() for _ in range(2)), strict=True
        )
        self._is_spoilt = case.bad_input and self._spoil()
        self._models = case.model, case.new if is_swapped else case.model
        answers = [self._answer(step).values for step in range(2)]
        self.limits = {
            name: reference.in_a_gap(np.hstack([each[name].max(axis=1) for each in answers]))
            for name in ("y", "s")
        }

    def _put(self, block, name, values):
        view = self.arrays[name].view(block)
        view[...] = np.reshape(values, view.shape)
        return view

    def _step(self):
        case, rng, count = self.case, self._rng, self.count
        block, given = np.full(self.size, UNWRITTEN, np.uint8), {}
        for name in self.arrays.keys() & {"y", "s", "J", "flux"}:
            self.arrays[name].view(block)[...] = -999
        for name, width in ("T", 1), ("q", 6):
            values = rng.uniform(1, 9, (count, width))
            values = np.where(rng.random(values.shape) < 0.2, values.round(), values)  # on limits
            given[name] = self._put(block, name, values).astype(float).reshape(count, width)
        dt = rng.integers(2, 4, () if case.uniform else (count, 1))
        self._put(block, "dt", dt)
        given["dt"] = np.ones((count, 1)) * dt
        if case.sees == "length":
            given["edges"] = rng.integers(max(count, 1), size=(self._edges, 2))
            self._put(block, "edges", given["edges"])
        active = np.ones(count, bool)
        if case.active:
            chosen = rng.permutation(count)[: self._listed]
            active = np.isin(np.arange(count), chosen)
            listed = chosen + (case.language == "Fortran")
            self._put(block, case.active, active if case.active == "mask" else listed)
        if not case.sees and self.arrays["q"].dtype.kind == "f":  # nothing may read these cells
            unread = ~active & ~reference.matches(given["T"], **reference.RULES[1])
            self._put(block, "q", np.where(unread[:, None], np.nan, given["q"]))
        meanwhile = block.copy()
        if case.submit:  # these are the solver's again
            for name in self.arrays.keys() & {*INPUTS, "edges", "mask", "list"}:
                self.arrays[name].view(meanwhile)[...] = 0
        return block, meanwhile, given, active

    def _spoil(self):
        """Returns whether the first exchange had a cell that could take a NaN."""
        given, q = self._given[0], self.arrays["q"].view(self.before[0])
        read = self._active[0] & ~reference.matches(given["T"], **reference.RULES[1])
        if q.dtype.kind != "f" or not read.any():
            return False
        q[np.unravel_index(6 * self._rng.choice(np.flatnonzero(read)) + 4, q.shape)] = np.nan
        if not self.case.submit:
            self.meanwhile[0][:] = self.before[0]
        return True

    def _answer(self, step, memory=0.0):
        model = self._models[step]
        dtypes = self.case.model.dtype, model.dtype
        return reference.answer(self.case, model, self._given[step], dtypes, memory)

    def check(self, step_results):
        """Each result is a status code, a message and the block. Returns what each step met."""
        case, memory, met = self.case, np.zeros((self.count, 1)), []
        for step, (code, message, block) in enumerate(step_results):
            given, model, exact = self._given[step], self._answer(step, memory), None
            if case.exact:
                exact = reference.answer(case, case.exact, given, [case.exact.dtype], is_exact=True)
            expected = reference.exchange(
                case, given, self._active[step], model, exact, self.limits
            )
            if self._is_spoilt and not step:
                expected = reference.Expected(reference.FIELD_ERROR)
            assert code == expected.code, f"step {step} gave {code}, not {expected.code}: {message}"
            self._compare(step, expected, block)
            met.append({("code", code)})
            if code == OK:
                ran = np.isin(expected.status, [reference.MODEL, reference.FALLBACK])
                memory = np.where(ran[:, None], model.memory, memory)
                met[step] |= {("status", each) for each in expected.status.tolist()}
        return met

    def _compare(self, step, expected, block):
        wanted = self.meanwhile[step].copy()
        if expected.code == OK and self.case.status:
            found = self.arrays["status"].view(block).ravel()
            np.testing.assert_array_equal(found, expected.status, f"status in step {step}")
            self._put(wanted, "status", expected.status)
        for name in sorted({write[0] for write in expected.writes}):
            writes = [write[1:] for write in expected.writes if write[0] == name]
            shape, array = writes[0][1].shape, self.arrays[name]
            values, slack = array.view(wanted).astype(float).reshape(shape), np.zeros(shape)
            for rows, written, errors in writes:
                values[rows] = written[rows]
                slack[rows] = (errors + np.finfo(array.dtype).eps / 2 * abs(written))[rows]
            found = array.view(block).reshape(shape)
            is_right = (abs(found - values) <= slack) | (np.isnan(found) & np.isnan(values))
            if not is_right.all():
                at = tuple(np.argwhere(~is_right)[0].tolist())
                raise AssertionError(
                    f"in step {step}, {name}{list(at)} is {found[at]}, not {values[at]} to within "
                    f"{slack[at]:.1e}. {np.sum(~is_right)} of {found.size} values are wrong"
                )
            self._put(wanted, name, found)
        assert (block == wanted).all(), f"step {step} changed memory that is not its to write"
