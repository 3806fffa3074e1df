"""The srun command for a Job."""

from collections.abc import Mapping, Sequence

from longship.errors import PlanError
from longship.launch import slurm
from longship.launch.job import Job

# Of the job. Even a step that overlaps is refused memory that another has reserved.
_ALL_MEMORY = "--mem=0"
_WHOLE_NODE = ("--whole", _ALL_MEMORY, "--cpu-bind=none")

_Layouts = list[list[str]]  # the options that place the ranks, for each part of the allocation


def plan_srun(job: Job, plugin: str, variables: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command, and its variables."""
    plan = _beside_others if job.one_per_node or job.nodes else _as_the_job_asked
    layouts, variables = plan(job, variables)
    command = _srun(plugin, {})
    for group, layout in enumerate(layouts):
        if slurm.is_heterogeneous(job.environment) and not job.nodes:
            command += [*([":"] if group else []), f"--het-group={group}"]
        command += [*layout, *job.command]
    return command, variables


def srun_launcher(
    plugin: str, environment: Mapping[str, str], exported: Mapping[str, str]
) -> list[str]:
    """The words before `-n RANKS COMMAND`. The ranks get `exported`, and srun itself does not."""
    nested = ["--overlap", _ALL_MEMORY] if slurm.in_step(environment) else []
    return [*_srun(plugin, exported), *nested, *_jobs_cpus(environment)]


def _srun(plugin: str, exported: Mapping[str, str]) -> list[str]:
    settings = [f"{name}={text}" for name, text in exported.items()]
    if split := [setting for setting in settings if "," in setting]:
        raise PlanError(f"srun cannot pass on {split[0]}, which has a comma. Use mpiexec.")
    return [
        "srun",
        f"--mpi={plugin}",
        "--kill-on-bad-exit",
        "--disable-status",  # or the first SIGINT would only print the tasks' states
        # Even under `sbatch --export=NONE`, the script's modules are needed.
        ",".join(["--export=ALL", *settings]),
    ]


def _beside_others(job: Job, variables: dict[str, str]) -> tuple[_Layouts, dict[str, str]]:
    """Each task may use all that the job has on its node."""
    gpus, layouts = slurm.gpus_by_node(job.environment), []
    variables = slurm.without_gpu_request(slurm.for_sharing(variables))
    for nodes in [job.nodes] if job.nodes else slurm.nodes_by_part(job.environment):
        ranks = job.ranks or len(nodes)
        each, uneven = divmod(ranks, len(nodes))
        spread = "--distribution=cyclic" if uneven else f"--ntasks-per-node={each}"
        layout = [f"--nodes={len(nodes)}", f"--ntasks={ranks}", spread, *_WHOLE_NODE]
        if job.nodes:
            layout += [f"--nodelist={','.join(nodes)}", "--cpus-per-task=1"]
        own = gpus if job.nodes else {node: gpus.get(node, 0) for node in nodes}
        # For the sake of their GPUs, the agents may come first. Later steps can still overlap them.
        overlaps = bool(job.nodes) or slurm.in_step(job.environment) or len(set(own.values())) < 2
        layouts.append([*layout, *["--overlap"] * overlaps, *_gpus(nodes, own, overlaps)])
        if not overlaps:
            variables.pop("SLURM_OVERLAP", None)
    return layouts, variables


def _gpus(nodes: Sequence[str], gpus: Mapping[str, int], overlaps: bool) -> list[str]:
    """As many of the job's `gpus` as Slurm will give a step on those nodes.

    A step that names none inherits the job's request, which suits only the job's own layout.
    """
    if not (total := sum(gpus.get(node, 0) for node in nodes)):
        return []
    # Slurm refuses a count a node above the job's least, and miscounts a total if steps overlap.
    if len(set(gpus.values())) > 1 and (len(nodes) == 1 or not overlaps):
        return [f"--gpus={total}"]
    return [f"--gpus-per-node={min(gpus.values())}"]


def _as_the_job_asked(job: Job, variables: dict[str, str]) -> tuple[_Layouts, dict[str, str]]:
    environment, ranks, options = job.environment, job.ranks, []
    if nested := slurm.in_step(environment):
        options += ["--overlap", _ALL_MEMORY]  # or it waits for the outer step
        variables = {key: text for key, text in variables.items() if key != "SLURM_EXCLUSIVE"}
    if slurm.is_heterogeneous(environment):
        if ranks and ranks != slurm.task_count(environment):
            raise PlanError(
                f"this allocation is heterogeneous, and its parts do not add up to {ranks} tasks. "
                "Leave out -n, and each part runs the tasks that it asked for."
            )
        parts = slurm.parts(environment)
        return [[*options, *_cpus(environment, part)] for part in parts], variables
    if ranks and (gpus := slurm.gpus_by_node(environment)) and not _suits_gpus(ranks, environment):
        fewest = [f"--gpus-per-node={min(gpus.values())}"]  # Slurm chooses the nodes
        options += _gpus(list(gpus), gpus, nested) if ranks >= len(gpus) else fewest
        variables = slurm.without_gpu_request(variables)
    if ranks is None and nested:
        ranks = slurm.task_count(environment)
    options += [f"--ntasks={ranks}"] if ranks else []
    return [[*options, *_jobs_cpus(environment)]], variables


def _suits_gpus(ranks: int, environment: Mapping[str, str]) -> bool:
    """Whether that many tasks can have GPUs in the way that the job has asked for them."""
    if "SLURM_GPUS_PER_TASK" in environment and "SLURM_GPUS" not in environment:
        return ranks <= slurm.task_count(environment)
    is_for_all = "SLURM_GPUS" in environment or "SLURM_NTASKS_PER_GPU" in environment
    return not is_for_all or ranks == slurm.task_count(environment)


def _jobs_cpus(environment: Mapping[str, str]) -> list[str]:
    own = environment if slurm.in_batch_script(environment) else slurm.without_step(environment)
    return _cpus(own, "")


def _cpus(environment: Mapping[str, str], part: str) -> list[str]:
    """Slurm 22.05 stopped passing the job's --cpus-per-task on to its steps."""
    cpus = environment.get("SRUN_CPUS_PER_TASK") or environment.get(f"SLURM_CPUS_PER_TASK{part}")
    return [f"--cpus-per-task={cpus}"] if cpus else []
