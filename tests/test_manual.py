"""The README and docs/: the examples run, the command lines parse, and the links lead somewhere."""

import os
import re
import runpy
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import pytest
from support import meshes, networks
from support.compiled_jobs import call, check_rod, follow, needs
from support.jobs import succeed
from support.plugins import build
from support.slurm import mpi_environment

from longship import Longship, Programme, ResponseRejected
from longship.cli import main
from longship.workflow import OptimizerLoop, Workflow

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)

pytestmark = pytest.mark.timeout(120)


def examples(page, language):
    return [code for kind, code in FENCED.findall(PAGES[page].read_text()) if kind == language]


def save_network(path, inputs, outputs):
    networks.save(networks.dense_network([inputs, 4, outputs]), Path(path))


def closure():
    save_network("nut.onnx", 10, 1)
    return Programme("closure", "nut.onnx", {"gradU": 9, "delta": 1}, {"nut": 1})


def closure_fields():
    return {"gradU": np.ones((5, 9)), "delta": np.ones(5), "nut": np.zeros(5)}


# A set-up makes the files, and returns the names, that the page of its name takes for granted.
SET_UPS = {}


def set_up(function):
    SET_UPS[function.__name__.replace("_", "-") + ".md"] = function
    return function


@set_up
def trust():
    fields = {"T": np.array([500.0, 900]), "Y": np.ones((2, 9))}
    fields |= {"rate": np.zeros((2, 9)), "spread": np.zeros(2)}
    return {"integrate": lambda T, Y: T * Y, "committee": np.zeros_like, "fields": fields}


@set_up
def learning():
    fields = {"T": np.array([500.0, 900]), "rate": np.zeros(2)}
    return {"first_guess": np.zeros_like, "arrhenius": lambda T: 1 / T, "fields": fields}


@set_up
def capabilities():
    return {"model": lambda x: 2 * x}


@set_up
def capture():
    broken = Programme("closure", lambda x: x[:, 0] * np.nan, closure().inputs, {"nut": 1})
    with Longship.launch(broken, run_dir="runs/0007") as ship, suppress(ResponseRejected):
        ship.exchange("closure", closure_fields())
    (saved,) = ship.run_dir.glob("captures/*")
    saved.rename(saved.with_name("closure-412-r3.h5"))


@set_up
def coupling():
    save_network("rate.onnx", 10, 9)
    save_network("kinetics.onnx", 10, 10)
    save_network("next_nut.onnx", 10, 1)
    fields = {"T": np.linspace(300, 900, 5), "Y": np.ones((5, 9)), "rate": np.zeros((5, 9))}
    return {**fields, "t": 0.0, "step": 0, "advect": lambda *_: None}


@set_up
def deployment():
    Path("jobs").symlink_to(ROOT / "jobs")


@set_up
def executables():
    compile_c_solver()
    save_network("nut.onnx", 9, 1)
    return {"closure": Programme("closure", "nut.onnx", {"gradU": 9}, {"nut": 1})}


@set_up
def from_ftorch_or_smartsim():
    torch = pytest.importorskip("torch")
    torch.jit.script(torch.nn.Linear(10, 1)).save("nut.pt")


@set_up
def grids():
    pytest.importorskip("torch")


@set_up
def models():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVR

    X = np.random.default_rng(0).random((20, 10))
    names = {each.__name__: each for each in (make_pipeline, StandardScaler, SVR, Programme)}
    return {**names, "X": X, "y": X.sum(axis=1)}


@set_up
def onnx():
    import skl2onnx

    torch, given = pytest.importorskip("torch"), models()
    pipeline = given["SVR"]().fit(given["X"], given["y"])
    modules = {"torch": torch, "skl2onnx": skl2onnx, "Path": Path}
    widths = {"model": (10, 1), "block": (10, 10), "projection": (10, 10), "layer": (20, 10)}
    layers = {name: torch.nn.Linear(*each) for name, each in widths.items()}
    values = {"h": torch.ones(2, 10), "x": torch.ones(2, 10), "X": given["X"]}
    return {**modules, **layers, **values, "network": layers["model"], "pipeline": pipeline}


@set_up
def openfoam():
    closure()


@set_up
def openfoam_rans():
    save_network("network.onnx", 11, 6)


@set_up
def openfoam_wall():
    save_network("wall.onnx", 3, 1)


@set_up
def openfoam_chemistry():
    return {"network": lambda x: np.zeros((len(x), 5))}


@set_up
def placement():
    def solve(ship, comm):
        ship.exchange("closure", closure_fields())

    summing = Programme("closure", lambda x: x.sum(axis=1), {"gradU": 9, "delta": 1}, {"nut": 1})
    return {"Longship": Longship, "closure": summing, "solve": solve}


@set_up
def plugins():
    build("\n".join(examples("plugins.md", "c")), Path("libmodel.so"), "-Wno-unused-parameter")


@set_up
def profiling():
    return {"Longship": Longship, "closure": closure()}


@set_up
def programme_files():
    return {"Programme": Programme, "closure": closure()}


@set_up
def trees():
    return models()


@set_up
def restart():
    def advance(ship, solver):
        ship.exchange("closure", closure_fields())
        solver["step"] += 1

    solver = {"start": lambda: {"step": 0}, "advance": advance, "steps": 3}
    return {"Longship": Longship, "closure": closure(), "run_dir": "run", **solver}


@set_up
def state():
    solver = {"shear": np.ones((5, 1)), "T": np.ones(5), "t": 0.0, "step": 0}
    return {**solver, "rng": np.random.default_rng(0), "ship": Longship.launch(closure())}


@set_up
def tables():
    axes = {"z": np.arange(64), "variance": np.arange(16), "progress": np.arange(32)}
    return {**axes, "values": np.zeros((64, 16, 32, 10))}


@set_up
def templates():
    Path("shop.yaml").write_text(*examples("templates.md", "yaml"))


@set_up
def transport():
    save_network("ck.onnx", 1, 1)
    box = meshes.box(2)
    mesh = box.mesh(patches={"inlet": next(iter(box.patches.values()))})
    names = "delta", "strain", "ck", "k_values", "nut"
    return {"mesh": mesh, "phi": box.flux(meshes.swirl)} | {n: np.full(8, 1e-4) for n in names}


def run_examples(page):
    """In the order of the page, as one script. Each programme that they leave must launch too."""
    given = SET_UPS[page]() or {}
    (script := Path(f"examples_{os.getpid()}.py")).write_text("\n".join(examples(page, "python")))
    names = runpy.run_path(str(script), given, "__main__")
    if "ship" in names:
        names["ship"].close()
    made = [each for name, each in names.items() if each is not given.get(name)]
    if programmes := [each for each in made if isinstance(each, Programme)]:
        Longship.launch(programmes).close()


TESTED_BELOW = {"README.md", "first-model.md", "placement.md"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python") and page not in TESTED_BELOW]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page in SET_UPS:
        run_examples(page)
    else:
        succeed("\n".join(examples(page, "python")), tmp_path)


def test_a_model_node_serves_the_solver(tmp_path):
    driver = f"""if True:
        import sys
        sys.path.append({str(ROOT / "tests")!r})
        from test_manual import run_examples
        run_examples("placement.md")"""
    succeed(driver, tmp_path, ranks=2, nodes=2)


def test_the_readmes_driver_runs_compiled(tmp_path):
    torch = pytest.importorskip("torch")
    (driver,) = examples("README.md", "python")
    exec(driver.partition("with Longship")[0], names := {})
    network, x = names["network"].double(), torch.tensor(np.c_[names["T"], names["Y"]])[2::5]
    with torch.no_grad():
        for _ in range(1000):
            x[:, :1] += 0.001 * network(x)
    backend, result = succeed(driver, tmp_path, ranks=2).stdout.splitlines()
    assert backend.startswith("fused")
    assert abs(float(re.search(r"T is (\S+)\. ", result)[1]) - x[:, 0].mean()) < 2e-5
    assert (tmp_path / re.search(r"runs/\d+", result)[0] / "telemetry.h5").exists()


@needs("gfortran")
@pytest.mark.timeout(300)
def test_the_tutorial_up_to_slurm(tmp_path):
    """Each solver is compared with the law that the network has learnt."""
    pytest.importorskip("torch")
    T = np.linspace(1, 0, 250)
    for _ in range(500):
        k = 0.01 + T**2.5
        T[1:-1] += 0.2 * np.diff((k[1:] + k[:-1]) * np.diff(T))
    printed = succeed("\n".join(examples("first-model.md", "python")), tmp_path).stdout
    assert printed.startswith("fused")
    (tmp_path / "rod.f90").write_text(*examples("first-model.md", "fortran"))
    commands = examples("first-model.md", "")[:-2]
    printed += follow(commands, tmp_path, mpi_environment("mpich")).stdout
    middles = [float(each) for each in re.findall(r"T is (\S+) in the middle", printed)]
    assert middles == pytest.approx([T[125]] * 2, abs=1e-3)
    assert check_rod(tmp_path / "rod.txt", tolerance=5e-3) == 2000


def config(*options):
    return shlex.split(call(sys.executable, "-m", "longship", "config", *options).stdout)


def compile_c_solver():
    calls, check = examples("c-and-fortran.md", "c")
    top, body = calls.split("longship_ship *ship;")
    Path("solver.c").write_text(f"""{top}
        #include <stdio.h>
        #include <stdlib.h>
        longship_ship *ship;
        {check}
        enum {{ n = 5, steps = 3 }};
        double grad[9 * n], nut[n], dt = 0.1;
        void advance(void) {{}}
        int main(void) {{
            int rank = atoi(getenv("PMI_RANK")), ranks = atoi(getenv("PMI_SIZE"));
            {body}
        }}""")
    call("cc", "-Wall", "-Werror", "solver.c", "-o", "solver", *config("--cflags", "--libs"))


@needs("gfortran")
@pytest.mark.parametrize("page", ["c-and-fortran.md", "from-ftorch-or-smartsim.md"])
def test_the_fortran_examples_compile(page, tmp_path):
    calls, *errors = examples(page, "fortran")
    declarations, body = calls.split("\n\n")
    (tmp_path / "solver.f90").write_text(f"""
        use iso_fortran_env
        {declarations}
        integer :: rank = 0, ranks = 1, step, steps = 3, status
        real(real64) :: dt = 0.1_real64
        character(200) :: message
        logical :: stopping
        {body}{"".join(errors)}
        contains
        subroutine advance()
        end subroutine
        end""")
    sources = config("--fortran-source")[0], "solver.f90"
    call("gfortran", "-fimplicit-none", *sources, *config("--libs"), cwd=tmp_path)


def test_the_optimiser_in_c_bisects(tmp_path):
    library = build(*examples("optimiser.md", "c"), tmp_path / "libbisect.so")
    workflow = Workflow()
    loop = workflow.add(OptimizerLoop("root", library, "bisect"))
    loop.link(loop.add(lambda x: x * x - 2, "miss", x=loop.sample), loop.result)
    root = workflow.run(run_dir=tmp_path / "run")["root"]["algoResult"]
    assert root == pytest.approx(2**0.5, abs=1e-9)


def test_the_schema_is_the_one_in_jobs():
    assert examples("yacs.md", "xml") == [(ROOT / "jobs/13_schema.xml").read_text()]


def command_lines(path):
    """The words of each, up to the end of its line or span, or to the shell's next command."""
    text = path.read_text().replace("\\\n", "")
    if path.suffix == ".md":
        prose = FENCED.sub("", text)
        spans = [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", prose)]
        blocks = [code for kind, code in FENCED.findall(text) if kind in ("", "sh")]
        text = "\n".join([*spans, *blocks, *re.findall(r"^    .*", prose, re.M)])
    nested = r"\$\((?:python -m )?(longship [^)]*)\)"
    text = "\n".join([re.sub(nested, "WORD", text), *re.findall(nested, text)])
    for line in re.findall(r'(?<!from )(?<!")\blongship ((?!journal)[a-z-].*)', text):
        yield shlex.split(re.sub(r'[\[\]…]|"\)$|"""$| [|>].*', "", line), comments=True)


def check_command(command, words):
    """Values may be placeholders, and files need not exist, so only choices are converted."""
    context = click.Context(command, **command.context_settings)
    values, rest, _ = command.make_parser(context).parse_args(words)
    if isinstance(command, click.Group) and rest:
        _, inner, rest = command.resolve_command(context, rest)
        return check_command(inner, rest)
    assert not rest, f"longship {command.name} takes no {rest}"
    for parameter in command.params:
        if isinstance(parameter.type, click.Choice):
            for value in np.ravel(values.get(parameter.name, ())):
                if isinstance(value, str) and not value.isupper():
                    parameter.type(str(value))


JOBS = [path for path in sorted(ROOT.glob("jobs/*.*")) if path.suffix != ".onnx"]


def test_the_command_lines_parse():
    lines = [
        (path.name, words) for path in (*PAGES.values(), *JOBS) for words in command_lines(path)
    ]
    assert len(lines) > 100
    refused = []
    for name, words in lines:
        try:
            check_command(main, list(words))
        except (click.UsageError, AssertionError) as error:
            refused.append(f"{name}: longship {shlex.join(words)}: {error}")
    assert not refused, "\n".join(refused)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_links_lead_somewhere():
    broken, reached = [], set()
    for page in PAGES.values():
        prose = re.sub(r"`[^`]*`|\n    .*", "", FENCED.sub("", page.read_text()))
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
            elif page.name in ("README.md", "index.md"):
                reached.add(target.name)
    assert not broken
    assert PAGES.keys() - reached == {"README.md"}, "List each page in docs/index.md"


def test_the_files_that_comments_and_commands_name_exist():
    sources = [*ROOT.glob("longship/**/*.py"), *ROOT.glob("native/*/*.[ch]"), *JOBS]
    text = "\n".join(path.read_text() for path in (*PAGES.values(), *sources))
    named = set(re.findall(r"(?<![\w/$])(?:docs|jobs|tests)/[\w/-]+\.\w+", text))
    assert "docs/reference/file-formats.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []
