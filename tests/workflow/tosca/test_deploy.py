"""A template's lifecycle, data, refusals and job."""

import random

import pytest
from click.testing import CliRunner
from support.deployments import (
    attribute,
    compute,
    ledger,
    operation,
    recording,
    software,
    task,
    write,
)

from longship import PlanError
from longship.cli.submit import submit
from longship.workflow import ForEachLoop, Template, Workflow
from longship.workflow.formats.loading import load
from longship.workflow.kernel.kernel import Kernel
from longship.workflow.kernel.messages import Done, Failed, Resized, Result

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def deploy(path, texts=(), **options):
    return load(str(path), dict(texts)).run(check=False, workers=2, grace=1, **options)


def test_operations_run_in_order_and_unwind_in_reverse(tmp_path):
    names = "pre_configure_source", "pre_configure_target", "post_configure_source"
    names += "post_configure_target", "add_target", "add_source", "remove_target"
    configure = {name: operation("record.sh", WHO=name) for name in names}
    relationship = {"type": "DependsOn", "interfaces": {"Configure": configure}}
    needs = {"dependency": {"node": "db", "relationship": relationship}}
    run = deploy(write(tmp_path, {"app": recording("app", needs), "db": recording("db")}))
    assert (run.state, run.nodes["app"].state) == ("DONE", "DONE")
    assert ledger(tmp_path) == [
        *("db.create", "pre_configure_target", "db.configure", "post_configure_target", "db.start"),
        *("app.create", "pre_configure_source", "app.configure", "post_configure_source"),
        *("app.start", "add_target", "add_source", "remove_target", "app.stop", "app.delete"),
        *("db.stop", "db.delete"),
    ]


def test_a_failed_script_is_named_and_not_its_interpreter(tmp_path):
    nodes = {"a": software(create="bad.sh"), "b": task(command=["bad.py", "other.py"])}
    files = {"bad.sh": "#!/usr/bin/env bash\nexit 3", "bad.py": "exit(4)"}
    errors = "\n".join(map(str, deploy(write(tmp_path, nodes, files)).errors))
    assert f"a.create: {tmp_path}/app/bad.sh exited with status 3" in errors
    assert f"b: {tmp_path}/app/bad.py exited with status 4" in errors


def test_a_failure_unwinds_what_was_reached_and_stays_the_cause(tmp_path):
    nodes = {
        "a": recording("a", failing="a.stop"),
        "b": recording("b", {"dependency": "a"}, failing="b.configure"),
        "c": recording("c", {"dependency": "b"}),
    }
    run = deploy(write(tmp_path, nodes))
    assert ledger(tmp_path)[3:] == ["b.create", "b.configure", "b.delete", "a.stop", "a.delete"]
    assert [error.partition(":")[0] for error in run.errors] == ["b.configure", "a.stop"]
    states = {"b": "FAILED", "b.stop": "DISABLED", "c": "FAILED", "c.delete": "DISABLED"}
    assert {name: run.nodes[name].state for name in states} == states


@pytest.mark.parametrize("seed", range(5))
def test_in_random_topologies_whatever_began_is_undone_before_what_it_needs(tmp_path, seed):
    chance, names = random.Random(seed), list("abcdef")
    needs = {name: chance.sample(names[:n], min(n, 2)) for n, name in enumerate(names)}
    nodes = {name: recording(name, *({"dependency": n} for n in needs[name])) for name in names}
    workflow = load(str(write(tmp_path, nodes)), {})
    for _ in range(30):
        kernel, ran, failed = Kernel(workflow), [], set()
        kernel.step(Resized(2))
        while kernel.pending:
            chosen = chance.choice(list(kernel.pending.values()))
            ran.append((node := chosen.calls[0].node).path)
            if chance.random() < 0.1:
                failed.add(node.path)
                kernel.step(Failed(chosen.id, 0, "no"))
            else:
                kernel.step(Done(chosen.id, [Result(dict.fromkeys(node.outputs, False))]))
        assert kernel.state == ("FAILED" if failed else "DONE")
        up = {name for name in names if f"{name}.start" in set(ran) - failed}
        for name in names:
            assert (f"{name}.create" in ran) == (f"{name}.delete" in ran) == (up >= {*needs[name]})
            assert (f"{name}.stop" in ran) == (name in up)
            for need in needs[name] if f"{name}.create" in ran else ():
                assert ran.index(f"{need}.start") < ran.index(f"{name}.create")
                assert ran.index(f"{name}.delete") < ran.index(f"{need}.stop")


def test_values_reach_scripts_as_data_and_attributes_flow(tmp_path):
    text = "$(touch hacked); `touch hacked` {TEXT} {n} 'é' \"\n%s"
    files = {
        "make.py": "import json, os\n"
        "given = json.load(open(os.environ['LONGSHIP_INPUTS']))\n"
        "assert given['TEXT'] == os.environ['TEXT'] and os.environ['LIST'] == '[1, true]'\n"
        "json.dump({'port': 80, 'echo': given['TEXT']}, open(os.environ['LONGSHIP_OUTPUTS'], 'w'))",
        "move.sh": 'echo "{\\"port\\": $((PORT + 1))}" >"$LONGSHIP_OUTPUTS"',
        "code.py": "def twice(n):\n    return 2 * n",
    }
    made = {"get_operation_output": ["db", "Standard", "create", "echo"]}
    url = {"concat": [attribute("box", "private_address"), ":", attribute("db", "port")]}
    nodes = {
        "box": compute(num_cpus=1),
        "db": software(
            {"host": "box"},
            create=operation("make.py", TEXT={"get_input": "text"}, LIST=[1, True]),
            configure=operation("move.sh", PORT=attribute("SELF", "port")),
        ),
        "double": task(function="code.py:twice", inputs={"n": attribute("db", "port")}),
        "say": task(command=["printf", "%s|", made, "{n}", url], inputs={"n": 1, "TEXT": 2}),
    }
    outputs = {"said": attribute("say", "stdout"), "twice": attribute("double", "result")}
    outputs = {name: {"value": value} for name, value in outputs.items()}
    path = write(tmp_path, nodes, files, inputs={"text": {"type": "string"}}, outputs=outputs)
    run = deploy(path, {"text": text})
    assert run["outputs"] == {"said": f"{text}|{{n}}|127.0.0.1:81|", "twice": 162}, run.errors
    assert not list(tmp_path.rglob("hacked"))


def test_an_attribute_that_no_operation_has_set_is_named(tmp_path):
    user = software(create=operation("record.sh", WHO=attribute("db", "port")))
    run = deploy(write(tmp_path, {"db": recording("db"), "user": user}))
    assert run.errors == ["user.create: it needs the attribute port of db, which nothing has set"]


@pytest.mark.parametrize(
    ("node", "told"),
    [
        ({"type": "Database", "properties": {"name": "x"}}, "odd: nothing can run it"),
        (task(), "odd: nothing can run it"),
        (software(create="gone.sh"), "odd.create: there is no file"),
        (software(create="play.yml"), "neither a .sh or .py script nor an executable"),
        (software(create="crlf.sh"), "dos2unix crlf.sh"),
        (software(create="https://example.org/a.sh"), "nothing is fetched"),
        (task(function="code.py:other"), "defines no other"),
        (task(command=["no-such-program"]), "nor a program on the PATH"),
        (task(type="Programme", model="gone.h5"), "odd: there is no file"),
        (task(type="Programme", model="~no-such-user/a.h5"), "odd: there is no file"),
        (task(function="__main__:f"), "no module __main__"),
        (compute(num_cpus=64), "odd can never start: that takes 64 cores"),
        (compute(mem_size="900 TB"), "odd can never start"),
    ],
)
def test_what_cannot_run_passes_a_check_and_is_refused_by_name(tmp_path, node, told):
    files = {"play.yml": "- hosts: all", "crlf.sh": "true\r\n", "code.py": "def f(): pass"}
    workflow = load(str(write(tmp_path, {"first": recording("first"), "odd": node}, files)), {})
    workflow.check()
    with pytest.raises(PlanError, match=r"app\.yaml:\d+: ") as refusal:
        workflow.run(workers=2)
    assert told in str(refusal.value)
    assert not ledger(tmp_path)


@pytest.mark.parametrize(
    ("node", "told"),
    [
        (task({"host": "box"}, command=["true"], cores=3), "needs 3 cores, but num_cpus is 2"),
        (task(command=["true"], function="a:b"), "a command and a function"),
        (task(function="code.py"), "like file.py:name"),
        (task(type="Programme", model="m", inputs={"x": {"bound": 1}}), "uniform, valid, length."),
        (task(type="Programme", model="m", inputs={"x": {"_shape": [1]}}), "argument '_shape'"),
        (task(type="Programme", model="m", inputs={"x": {"scale": "ln"}}), "There are standard"),
        (task(type="Programme", model="m", inputs={"x": 1}), "outputs must map at least one"),
    ],
)
def test_a_mistake_in_longships_own_types_fails_the_check(tmp_path, node, told):
    with pytest.raises(PlanError, match=r"app\.yaml:\d+: odd: ") as refusal:
        load(str(write(tmp_path, {"box": compute(num_cpus=2), "odd": node})), {})
    assert told in str(refusal.value)


SEARCH = """\
from scipy.optimize import minimize_scalar
from longship.workflow import OptimizerAlgASync

class Search(OptimizerAlgASync):
    def getTCForIn(self):
        return float
    getTCForOut = getTCForAlgoResult = getTCForIn
    def getTCForAlgoInit(self):
        return list[float]
    def initialize(self, bounds):
        self.bounds = bounds
    def startToTakeDecision(self):
        self.best = minimize_scalar(lambda x: self.evaluate([x])[0], bounds=self.bounds).x
    def getAlgoResult(self):
        return self.best

def target():
    return 3.0

def cost(x, centre):
    return {"miss": (x - centre) ** 2}
"""


def test_an_optimiser_evaluates_its_objective(tmp_path):
    search = {"algorithm": "fit.py:Search", "inputs": {"bounds": [0, 10]}}
    nodes = {
        "target": task(function="fit.py:target"),
        "cost": task(function="fit.py:cost", inputs={"centre": attribute("target", "result")}),
        "fit": task({"objective": "cost"}, type="Optimiser", sample="x", score="miss", **search),
    }
    outputs = {"best": {"value": attribute("fit", "algoResult")}}
    run = deploy(write(tmp_path, nodes, {"fit.py": SEARCH}, outputs=outputs))
    assert run["outputs"].get("best") == pytest.approx(3, abs=1e-4), run.errors


def scaling(tmp_path):
    inputs = {
        "x": {"type": "float", "constraints": [{"less_than": 10}]},
        "by": {"type": "map", "default": {"factor": 2}},
        "cores": {"type": "integer", "default": 1},
    }
    given = {"x": {"get_input": "x"}, "factor": {"get_input": ["by", "factor"]}}
    nodes = {"scale": task(function="code.py:scale", inputs=given, cores={"get_input": "cores"})}
    files = {"code.py": "def scale(x, factor):\n    return {'x': x * factor}"}
    outputs = {"x": {"type": "float", "value": attribute("scale", "x")}}
    return write(tmp_path, nodes, files, inputs=inputs, outputs=outputs)


def test_as_a_node_it_takes_its_inputs_at_each_turn(tmp_path):
    workflow = Workflow()
    each = workflow.add(ForEachLoop("each", float), items=[1, 2, 3])
    first = each.add(Template(scaling(tmp_path)), x=each.item)
    each.collect(each.add(Template(scaling(tmp_path)), x=first["x"], by={"factor": 10}))
    run = workflow.run(workers=2)
    assert run["each"]["x"] == [20, 40, 60]


@pytest.mark.parametrize(
    ("inputs", "told"),
    [({"x": 11}, "violates the constraint"), ({"x": 1, "cores": 2}, "must keep its default, 1")],
)
def test_as_a_node_it_checks_them_before_anything_runs(tmp_path, inputs, told):
    workflow = Workflow()
    workflow.add(Template(scaling(tmp_path), "app"), **inputs)
    run = workflow.run(check=False)
    assert told in run.errors[0]
    assert run.nodes["app.scale"].state == "FAILED"


@pytest.mark.parametrize("name", ["app.yaml", "code.py"])
def test_a_resume_refuses_an_edited_file(tmp_path, name):
    path = scaling(tmp_path)
    deploy(path, {"x": "1"}, run_dir="run")
    assert deploy(path, {"x": "1"}, run_dir="run", resume=True)["outputs"] == {"x": 2}
    with pytest.raises(PlanError, match="is not the one that ran"):
        deploy(path, {"x": "2"}, run_dir="run", resume=True)
    with path.with_name(name).open("a") as file:
        file.write("\ndescription: another\n")
    with pytest.raises(PlanError, match=f"edited: .*{name}"):
        deploy(path, {"x": "1"}, run_dir="run", resume=True)


def job_for(tmp_path, *options):
    nodes = {
        "many": compute(2, num_cpus={"get_input": "n"}, mem_size="2 GiB"),
        "one": compute(num_cpus=1),
        "work": task({"host": "many"}, type="Solver", command=["true"]),
    }
    path = write(tmp_path, nodes, inputs={"n": {"type": "integer"}})
    return CliRunner().invoke(submit, ["--dry-run", *options, str(path), "--input", "n=3"])


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ([], {"--nodes=3", "--ntasks-per-node=3", "--mem=2048M"}),
        (["-N1"], {"--nodes=1", "--ntasks-per-node=6", "--mem=4096M"}),
        (
            ["--ranks-per-node=8", "--sbatch=--mem=0"],
            {"--nodes=3", "--ntasks-per-node=8", "--mem=0"},
        ),
    ],
)
def test_compute_sizes_the_job_and_options_win(tmp_path, options, asked):
    lines = job_for(tmp_path, *options).output.splitlines()
    assert {line.split()[1] for line in lines if "#SBATCH" in line} == {
        "--job-name=app",
        "--threads-per-core=1",
        *asked,
    }


def test_a_job_that_could_never_hold_it_is_not_submitted(tmp_path):
    assert "many can never start" in str(job_for(tmp_path, "--ranks-per-node=2").exception)
