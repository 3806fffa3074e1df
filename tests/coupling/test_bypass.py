"""Bypass rules and the fallback, beside the same thing written in NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from longship import (
    Bypass,
    Field,
    FieldError,
    Longship,
    PlanError,
    Programme,
    ResponseRejected,
    Scale,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*the fallback was used")


def react(x):
    """The count of rows shows which cells the model saw."""
    return np.column_stack([np.full(len(x), float(len(x))), x[:, 2:] + 1])


def same(x):
    return x


RULES = [
    Bypass("T", below=-1.0, fill={"rate": 0.0, "Y": "Y"}),
    Bypass("p", below=-1.5, above=1.0, fill={"rate": "T", "Y": [1, 2, 3]}),
    Bypass("T", above=1.5, fill={"rate": 7.0}),
]
GUARDED = {
    "a": Field(1, bounds=(-1, 1)),
    "b": Field(2, bounds=(None, 1.5)),
    "c": Field(1, bounds=(-9, 9)),
}


def guarded(x):
    return x[:, :4]


GUARD = Programme(
    "guard", guarded, {"u": 1, "v": 2, "w": 1, "old": 2}, GUARDED, fallback={"a": 0.5, "b": "old"}
)


@pytest.fixture(scope="module")
def ship(tmp_path_factory, channel):
    cold = Bypass("x", below=1e-9, fill={"y": 1e300})
    programmes = [
        Programme("react", react, {"T": 1, "p": 1, "Y": 3}, {"rate": 1, "Y": 3}, bypass=RULES),
        Programme(
            "log", same, {"x": Field(1, scale=Scale.log(), bounds=(0, 9))}, {"y": 1}, bypass=cold
        ),
        Programme(
            "wide",
            lambda x: x[:, 1:] + 1,
            {"T": 1, "x": 500},
            {"y": 500},
            bypass=[Bypass("T", below=0, fill={"y": "x"})],
        ),
        GUARD,
    ]
    with Longship.launch(
        programmes, run_dir=tmp_path_factory.mktemp("bypass"), channel=channel
    ) as ship:
        yield ship


def run(ship, name, fields, submitted, **options):
    if not submitted:
        return ship.exchange(name, fields, **options)
    pending = ship.submit(name, fields, **options)
    for key in {"T", "p", "old"} & set(fields):
        fields[key][:] = np.nan  # the solver's next step
    pending.wait()


@pytest.mark.parametrize("seed", range(4))
def test_the_first_matching_rule_fills_any_cell_and_the_model_sees_the_rest(ship, seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        n = int(rng.choice([0, 1, 5, 384, 385, 2000]))
        temperature = rng.normal(rng.choice([-9, 0, 0, 0]), rng.choice([0.1, 2]), n)
        if rng.random() < 0.5:
            temperature.sort()  # long runs under one rule
        temperature = temperature.astype(rng.choice(["f4", "f8"]))
        p, rate = rng.normal(0, rng.choice([0.1, 1]), n), rng.normal(size=n)
        y = np.asarray(rng.normal(size=(n, 3)), order=rng.choice(["C", "F"]))
        mask = rng.random(n) < rng.choice([0, 0.5, 1])
        active = [None, mask, rng.permutation(np.flatnonzero(mask))][rng.integers(3)]

        first = temperature < -1
        second = ((p < -1.5) | (p > 1)) & ~first
        third = (temperature > 1.5) & ~second
        seen = ~(first | second | third) & (True if active is None else mask)
        rates = np.select([first, second, third, seen], [0.0, temperature, 7.0, seen.sum()], rate)
        ys = np.where(second[:, None], [1, 2, 3], y + seen[:, None])

        fields = {"T": temperature, "p": p, "Y": y, "rate": rate}
        run(ship, "react", fields, rng.random() < 0.5, active=active)
        assert_array_equal(rate, rates)
        assert_array_equal(y, ys)


def test_a_wide_fill(ship):
    x, y = np.random.default_rng(0).normal(size=(2, 900, 500))
    temperature = x[:, 0].copy()
    ship.exchange("wide", {"T": temperature, "x": x, "y": y})
    assert_array_equal(y, x + (temperature >= 0)[:, None])


def test_a_bypassed_cell_need_not_suit_the_scale_or_bounds(ship):
    y = np.zeros(3)
    ship.exchange("log", {"x": np.array([-1.0, 1.0, 0.0]), "y": y})
    assert y.tolist() == [1e300, 0, 1e300]


def test_fills_are_part_of_the_atomic_commit(ship):
    rate, y = np.full(3, 5.0), np.ones((3, 3))
    with pytest.raises(FieldError, match="input 'T' is -inf at cell 1"):
        ship.exchange(
            "react", {"T": np.array([-5, -np.inf, 0]), "p": np.zeros(3), "Y": y, "rate": rate}
        )
    y[0, 1] = np.nan
    with pytest.raises(
        FieldError, match=r"input 'Y' component 1 is nan at cell 0.*to fill output 'Y'"
    ):
        ship.exchange(
            "react", {"T": np.array([-5.0, 0, 0]), "p": np.zeros(3), "Y": y, "rate": rate}
        )
    pending = ship.submit(
        "react", {"T": np.array([0.0, -5]), "p": np.zeros(2), "Y": y[1:], "rate": rate[1:]}
    )
    ship.topology_changed()
    with pytest.raises(ResponseRejected, match="topology generation"):
        pending.wait()
    with pytest.raises(FieldError, match="float32, and cannot hold its fill of 1e"):
        ship.exchange("log", {"x": np.ones(3), "y": np.zeros(3, "f4")})
    assert rate.tolist() == [5] * 3


def guard_fields(rng, n):
    widths = {"u": 1, "v": 2, "w": 1, "old": 2, "a": 1, "b": 2, "c": 1}
    fields = {name: rng.normal(size=(n, width)) for name, width in widths.items()}
    fields["old"] -= 20
    return fields


@pytest.mark.parametrize("submitted", [False, True])
def test_a_cell_with_a_prediction_out_of_bounds_takes_the_fallback(ship, submitted):
    rng = np.random.default_rng(0)
    for n in 1, 7, 1000:
        f, mask = guard_fields(rng, n), rng.random((n, 1)) < 0.8
        fallen = mask & ((abs(f["u"]) > 1) | (f["v"] > 1.5).any(axis=1, keepdims=True))
        expected = {
            "a": np.where(fallen, 0.5, np.where(mask, f["u"], f["a"])),
            "b": np.where(fallen, f["old"], np.where(mask, f["v"], f["b"])),
            "c": np.where(mask, f["w"], f["c"]),
        }
        before = ship.fallbacks["guard"]
        run(ship, "guard", f, submitted, active=mask)
        assert ship.fallbacks["guard"] - before == fallen.sum()
        for name, values in expected.items():
            assert_array_equal(f[name], values)


@pytest.mark.parametrize(
    ("spoilt", "message"),
    [("w", "output 'c' is 10 at cell 3"), ("old", "input 'old' component 0 is 10 at cell 3")],
)
def test_what_the_fallback_cannot_mend_is_still_rejected(ship, spoilt, message):
    f = guard_fields(np.random.default_rng(0), 9)
    f["u"][3], f[spoilt][3] = 5, 10
    before, counted = f["a"].copy(), ship.fallbacks
    with pytest.raises(ResponseRejected, match=message):
        ship.exchange("guard", f)
    assert_array_equal(f["a"], before)
    assert ship.fallbacks == counted


def test_a_fallback_is_never_silent_and_hides_no_nan(tmp_path, capfd):
    root = Programme("root", np.sqrt, {"x": 1}, {"y": Field(1, bounds=(0, 2))}, fallback={"y": 2})
    with Longship.launch(root, run_dir=tmp_path) as ship:
        fields = {"x": np.array([1.0, 9, 16]), "y": np.zeros(3)}
        with pytest.warns(
            RuntimeWarning, match="root: on rank 0 the prediction for 2 cells"
        ) as told:
            ship.exchange("root", fields)
            ship.exchange("root", fields)
        assert len(told) == 1
        with pytest.raises(ResponseRejected, match="'y' is nan at cell 1"):
            ship.exchange("root", {"x": np.array([9.0, -1]), "y": np.zeros(2)})
    assert json.loads((tmp_path / "report.json").read_text())["fallbacks"] == {"root": 4}
    assert "root: the fallback replaced 4 predictions" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"bypass": [Bypass("T", fill={})]}, "needs below=, above= or both"),
        (lambda: {"bypass": [Bypass("T", below="600", fill={})]}, "not a number"),
        (lambda: {"bypass": [Bypass("T", below=2, above=1, fill={})]}, "cannot match a band"),
        (lambda: {"bypass": [Bypass("t", below=1, fill={})]}, "one of the inputs"),
        (lambda: {"bypass": [Bypass("Y", below=1, fill={})]}, "width 1, not 3"),
        (lambda: {"bypass": [Bypass("T", below=1, fill={"r": 0})]}, "fills 'r', but the outputs"),
        (lambda: {"bypass": [Bypass("T", below=1, fill={"rate": "Y"})]}, "of width 3, not 1"),
        (lambda: {"bypass": [Bypass("T", below=1, fill={"rate": "Z"})]}, "but the inputs are"),
        (
            lambda: {"bypass": [Bypass("T", below=1, fill={"rate": -1})]},
            "inside the output's bounds",
        ),
        (lambda: {"bypass": [Bypass("T", below=1, fill={"free": np.inf})]}, "must be finite"),
        (lambda: {"bypass": [Bypass("T", below=1, fill=0.0)]}, "must map outputs"),
        (lambda: {"bypass": [Bypass("T", below=1, fill={})] * 65}, "at most 64"),
        (lambda: {"bypass": {"T": 600}}, "list of Bypass rules"),
        (lambda: {"fallback": {"free": 0}}, "needs outputs with bounds"),
        (lambda: {"fallback": True}, "must map outputs"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(options, message):
    outputs = {"rate": Field(1, bounds=(0, None)), "free": 1}
    with pytest.raises(PlanError, match=message):
        Programme("p", same, {"T": 1, "Y": 3}, outputs, **options())


def test_a_float32_field_may_hold_its_rounded_bound(tmp_path):
    nut = Field(1, bounds=(0, 0.1))
    keep = Programme(
        "keep", lambda x: x[:, 0], {"x": 1, "nut": nut}, {"nut": nut}, fallback={"nut": "nut"}
    )
    with Longship.launch(keep, run_dir=tmp_path) as ship:
        values = np.zeros(1, "f4")
        for predicted in 0.1, 5.0:
            ship.exchange("keep", {"x": np.array([predicted]), "nut": values})
            assert values[0] == np.float32(0.1)
        assert ship.fallbacks == {"keep": 1}
