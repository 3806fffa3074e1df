"""`longship submit`"""

import ast
import json
import math
import os
import re
import shlex
import signal
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from longship.cli.run import DRIVER_LAST, driver_argument, launcher_option, tell
from longship.cli.solver_options import (
    as_flags,
    launch_options,
    launcher_words,
    solver_options,
    stated_options,
    stated_solver_options,
)
from longship.cluster.batch_job import LOGBOOK, BatchJob
from longship.cluster.batch_script import BatchScript, Part, literal_file_name
from longship.cluster.job import hearing
from longship.cluster.slurm import limit_in_seconds
from longship.errors import LongshipError
from longship.records.files import replacing

_COUNT = click.IntRange(1, 2**31 - 1)
_TEMPLATES = (".yaml", ".yml")
_INSTEAD = {
    "wait": "Use longship's own --wait.",
    "wrap": "Put shell code in --setup.",
    "chdir": "Submit from that folder.",
    "test-only": "Use --dry-run, and give its script to sbatch.",
}


@click.command(context_settings=DRIVER_LAST)
@click.option("-N", "--nodes", type=_COUNT, help="Solver nodes. By default 1, or a template's own.")
@click.option("--ranks-per-node", type=_COUNT, help="Ranks on each of them.")
@click.option("-n", "--ranks", type=_COUNT, help="Or ranks in all, which need not divide evenly.")
@click.option("-c", "--cpus-per-rank", type=_COUNT, help="CPUs for each rank.")
@click.option("--gpus-per-node", metavar="[TYPE:]N", help="GPUs on each solver node.")
@click.option("-A", "--account", help="The account to charge.")
@click.option("-p", "--partition", help="The solver nodes' partition.")
@click.option("-t", "--time", help="The time limit as sbatch takes it, such as 2:30:00.")
@click.option("-J", "--name", help="The job's name. By default the driver's.")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="By default slurm-JOB.out.")
@click.option("--setup", multiple=True, metavar="LINE", help="Shell code to run first. Repeatable.")
@click.option("--sbatch", multiple=True, metavar="--OPTION=VALUE", help="For sbatch. Repeatable.")
@click.option("--model-nodes", type=_COUNT, help="More nodes, with one rank each, for host_nodes.")
@click.option("--model-partition", help="Their partition, if it is another.")
@click.option("--model-cpus", type=_COUNT, help="CPUs on each of them. By default one.")
@click.option("--model-gpus", metavar="[TYPE:]N", help="GPUs on each of them.")
@click.option("--model-sbatch", multiple=True, metavar="--OPTION=VALUE", help="Likewise for them.")
@click.option(
    "--requeue",
    type=click.IntRange(1, 65535),
    metavar="SECONDS",
    help="Request a stop this long before the time limit, and then requeue the job.",
)
@launcher_option
@click.option("--dry-run", is_flag=True, help="Print the script, and submit nothing.")
@click.option("--wait", is_flag=True, help="Exit with the job's outcome. Ctrl-C cancels the job.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")
@solver_options
@driver_argument
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def submit(dry_run: bool, wait: bool, as_json: bool, **given: Any) -> None:
    """Run a Python driver, an executable or a workflow as a Slurm job, and print the job's id.

    After a workflow's file come the options of `workflow run`. The script is kept as
    slurm-JOB.sbatch.
    """
    if Path(given["driver"]).suffix.lower() in _TEMPLATES and not given["programme"]:
        _size_for_template(given)
    given["nodes"] = given["nodes"] or 1
    parts = [_solver_part(given), *_model_parts(given)]
    if wait and "array" in parts[0]:
        raise click.UsageError("--wait follows one job, and not an array")
    script = BatchScript(parts, Path.cwd(), list(given["setup"]), _command(given, wait))
    if dry_run:
        text = json.dumps({"script": script.text()}) + "\n" if as_json else script.text()
        click.echo(os.fsencode(text), nl=False)
        return
    _check_writable(script.folder, "Submit from a folder that you may write to.")
    if given["output"]:  # Slurm would fail the job, and have nowhere to say why
        _check_writable(Path(given["output"]).absolute().parent, "Make it, or change --output.")

    with hearing(signal.SIGINT) as interrupts:
        try:
            job = BatchJob.submit(script)
        except LongshipError as error:
            if as_json:
                click.echo(json.dumps({"job": None, "status": "failed", "cause": str(error)}))
            raise
        if not as_json:
            click.echo(job.id)
        result: dict[str, Any] = {
            "job": job.id,
            "script": _keep(script, job),
            "status": "submitted",
        }
        outcome = None
        if wait:
            outcome, requeues = job.wait(interrupts, lambda news: click.echo(news, err=True))
            result.update(asdict(outcome), requeues=requeues)
    if as_json:
        click.echo(json.dumps(result, indent=2))
    if outcome:
        tell(outcome)
        sys.exit(outcome.exit_status)


def _size_for_template(given: dict[str, Any]) -> None:
    """Fills in what no option states. Refuses now, and not after hours in the queue."""
    from longship.cli.workflow.run import run
    from longship.workflow.graph.origin import Refusal
    from longship.workflow.loading import load
    from longship.workflow.tosca.deploy.job_size import job_size, misfits_in

    stated = run.make_context("longship workflow run", _workflow_words(given)).params
    workflow = load(given["driver"], stated["texts"])
    problems = [problem for problem in workflow._problems(to_run=True) if problem.is_error]
    # A set-up may make the files that are missing, but then there must be a graph to size.
    if problems and not (given["setup"] and workflow.children):
        raise Refusal(problems)
    size = job_size(workflow, given["nodes"], given["ranks"])
    given["nodes"], each, options = (
        size.nodes,
        given["cpus_per_rank"] or 1,
        _parsed(given["sbatch"]),
    )
    if not (given["ranks"] or given["ranks_per_node"]):
        given["ranks_per_node"] = math.ceil(size.cores / each)
    if size.memory and not any(name.partition("-")[0] == "mem" for name in options):
        given["memory"] = f"{math.ceil(size.memory / 2**20)}M"
    ranks = given["ranks_per_node"] or given["ranks"] - size.nodes + 1  # at most, on one node
    is_known = not (given["sbatch"] or stated["workers"])  # either may change the cores
    if is_known and (problems := misfits_in(workflow, size.nodes, ranks * each)):
        raise Refusal(problems)


def _solver_part(given: dict[str, Any]) -> Part:
    if (given["ranks"] is None) == (given["ranks_per_node"] is None):
        raise click.UsageError("give either --ranks-per-node or --ranks")
    if given["ranks"] and given["ranks"] < given["nodes"]:
        raise click.UsageError(f"--ranks {given['ranks']} would leave some of the nodes idle")
    output = given["output"] and literal_file_name(str(Path(given["output"]).absolute()))
    part = _stated(
        {
            "job-name": given["name"] or Path(given["driver"]).stem,
            "nodes": given["nodes"],
            "ntasks": given["ranks"],
            "ntasks-per-node": given["ranks_per_node"],
            "cpus-per-task": given["cpus_per_rank"],
            "gpus-per-node": given["gpus_per_node"],
            "mem": given.get("memory"),
            **{name: given[name] for name in ("account", "partition", "time")},
            "output": output,
        }
    )
    if given["requeue"]:
        if given["requeue"] >= limit_in_seconds(given["time"] or ""):
            raise click.UsageError(
                "--requeue must be less than --time, or the job would stop as soon as it starts"
            )
        # B: to `longship run` alone, which knows how to reach the ranks under either launcher.
        part |= {"signal": f"B:USR1@{given['requeue']}", "requeue": None, "open-mode": "append"}
    return part | _parsed(given["sbatch"])


def _model_parts(given: dict[str, Any]) -> list[Part]:
    if not given["model_nodes"]:
        if any(given[name] for name in given if name.startswith("model_")):
            raise click.UsageError("the other --model options need --model-nodes")
        return []
    if given["programme"]:
        raise click.UsageError(
            "an executable reaches only the ModelHost on its own node, so leave out --model-nodes"
        )
    if given["launcher"] == "mpiexec":
        raise click.UsageError("--model-nodes makes a heterogeneous job, which needs srun")
    part = {
        "nodes": given["model_nodes"],
        "ntasks-per-node": 1,
        "cpus-per-task": given["model_cpus"],
        "gpus-per-node": given["model_gpus"],
        "account": given["account"],
        "partition": given["model_partition"] or given["partition"],
        "time": given["time"],
    }
    return [_stated(part) | _parsed(given["model_sbatch"])]


def _stated(options: dict[str, Any]) -> Part:
    return {name: str(value) for name, value in options.items() if value is not None}


def _parsed(options: Iterable[str]) -> Part:
    part: Part = {}
    for option in options:
        found = re.fullmatch(r"--([a-z][a-z0-9-]*)(?:=(.*))?", option, re.DOTALL)
        if not found:
            raise click.UsageError(
                f"{option!r} is not one long option of sbatch. Write it like --sbatch=--mem=4G"
            )
        if found[1] in _INSTEAD:
            raise click.UsageError(f"--{found[1]} cannot be passed to sbatch. {_INSTEAD[found[1]]}")
        part[found[1]] = found[2]
    return part


def _command(given: dict[str, Any], wait: bool) -> str:
    # -P: a checkout in the job's folder must not hide the installed package.
    is_workflow = _is_workflow(given)
    words = [shlex.quote(sys.executable), f"-P -m longship {'workflow ' * is_workflow}run"]
    if given["launcher"]:
        words.append(f"--launcher={given['launcher']}")
    if given["requeue"]:
        words.append("--requeue")
    if wait:
        words.append(f'--logbook={shlex.quote(str(Path.cwd() / LOGBOOK))}"$SLURM_JOB_ID"')
    if is_workflow:
        return " ".join([*words, shlex.join(_workflow_words(given))])
    if stated := stated_solver_options(given):
        from longship.executable.start import runnable
        from longship.plan.options import checked_options

        checked_options(**launch_options(stated))  # now, and not after hours in the queue
        launcher_words(stated)
        # A set-up may build it, and a compute node has a PATH and folders of its own.
        solver = given["driver"]
        is_local = not os.path.isabs(solver) and (os.sep in solver or os.path.isfile(solver))
        if is_local and not given["setup"]:
            runnable("the solver", [solver], os.getcwd(), os.environ)
        words.append(shlex.join(as_flags(stated)))
    driver = given["driver"]
    if given["setup"] and (not stated or os.sep in driver):  # which may change folder
        driver = os.path.abspath(driver)
    guard = ["--"] if stated or driver.startswith("-") else []
    return " ".join([*words, shlex.join([*guard, driver, *given["arguments"]])])


def _is_workflow(given: dict[str, Any]) -> bool:
    """A Python file is one if it imports longship.workflow."""
    path = Path(given["driver"])
    if given["programme"] or path.suffix.lower() in (".xml", *_TEMPLATES):
        return not given["programme"]
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False
    return any(
        f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".").startswith("longship.workflow.")
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    )


def _workflow_words(given: dict[str, Any]) -> list[str]:
    from longship.cli.workflow.run import run

    stated = stated_options(given)
    if foreign := [name for name in stated if name not in ("run_dir", "grace", "stall_limit")]:
        raise click.UsageError(f"--{foreign[0].replace('_', '-')} is not for a workflow")
    if given["model_nodes"]:
        raise click.UsageError("a workflow uses one kind of node, so leave out --model-nodes")
    words = [*as_flags(stated), os.path.abspath(given["driver"]), *given["arguments"]]
    run.make_context("longship workflow run", list(words))  # now, and not after hours in the queue
    return words


def _check_writable(folder: Path, remedy: str) -> None:
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise LongshipError(f"the job could not write in {folder}. {remedy}")


def _keep(script: BatchScript, job: BatchJob) -> str | None:
    path = script.folder / f"slurm-{job.id}.sbatch"
    try:
        with replacing(path) as draft:
            draft.write_bytes(os.fsencode(script.text()))
    except OSError as error:  # the job is in the queue, so this is no failure
        click.echo(f"longship: {path} was not kept: {error.strerror}", err=True)
        return None
    return str(path)
