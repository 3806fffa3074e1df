"""Ranks and launchers, as a watchdog finds and sees them. None is its child."""

import fcntl
import mmap
import os
import re
import select
import signal
import struct
import time
from contextlib import suppress
from pathlib import Path

from longship._native.linux import pidfd_open
from longship.errors import LongshipError
from longship.launch import slurm
from longship.launch.processes import all_pids, cause_of_exit, is_stopped, proc_text, process_status
from longship.launch.signals import CANCELLING
from longship.launch.termination import kill_tree
from longship.records.report import Cause
from longship.records.slurm_step import SlurmStep
from longship.supervisor.watchdog.messages import AGENT
from longship.supervisor.watchdog.other_nodes import Doubt

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _PIDFD_INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
_FLAGS, _EXITING, _PENDING, _SIGKILL_BIT = 6, 4, 28, 1 << signal.SIGKILL - 1  # in process_status
_SIGNAL_MEMORY = 60.0
_LISTENING = "0A"  # in /proc/net/tcp
# Ranks that wait for a stopped one are idle too, and must not be blamed before it.
_IDLE_MARGIN = 2.0
_LAUNCHERS = ("mpiexec", "mpirun", "hydra_pmi_proxy", "prterun", "prted", "orterun", "orted")


class WatchedProcess:
    def __init__(self, pid: int, title: str) -> None:
        self.pid, self.title = pid, title
        self._stopped_for = 0.0
        self.descriptor: int | None = None  # readable once it has ended
        with suppress(OSError):  # Linux has these from 5.3
            self.descriptor = pidfd_open(pid)

    def stalled(self, passed: float, limit: float) -> Cause | None:
        self._stopped_for = self._stopped_for + passed if is_stopped(self.pid) else 0.0
        if self._stopped_for < limit:
            return None
        return Cause("failed", f"{self.title} was stopped for {limit:g} s, the stall_limit")

    def is_being_killed(self) -> bool:
        status = process_status(self.pid)
        return not status or bool(
            int(status[_FLAGS]) & _EXITING or int(status[_PENDING]) & _SIGKILL_BIT
        )

    def kill(self) -> None:
        kill_tree(self.pid)

    def ends_by(self, deadline: float) -> bool:
        """Waits for it to end. Without a descriptor it cannot tell, and returns True."""
        if self.descriptor is None:
            return True
        end = select.poll()
        end.register(self.descriptor, select.POLLIN)
        return bool(end.poll(1000 * max(deadline - time.monotonic(), 0)))


class WatchedRank(WatchedProcess):
    _EARLY_EXIT = "ended without closing its ship"

    def __init__(self, rank: int, pid: int, node: str) -> None:
        who = "the agent" if rank == AGENT else f"rank {rank}"
        super().__init__(pid, f"{who} (pid {pid}) on {node}")
        self._signal, self._signalled_at = 0, 0.0
        self.heartbeat: mmap.mmap | None = None  # a count that its calls raise. 0 until it solves
        self._last_heartbeat, self._idle_for = b"", 0.0

    def stalled(self, passed: float, limit: float) -> Cause | None:
        heartbeat = self.heartbeat[:] if self.heartbeat else b""
        self._idle_for = (
            self._idle_for + passed if any(heartbeat) and heartbeat == self._last_heartbeat else 0.0
        )
        self._last_heartbeat = heartbeat
        if (cause := super().stalled(passed, limit)) or self._idle_for < limit + _IDLE_MARGIN:
            return cause
        return Cause(
            "failed",
            f"{self.title} made no call to its ship for {limit:g} s, the stall_limit. It is stuck, "
            "or waits for a rank that is. If a step can take that long, raise stall_limit.",
        )

    def note_signal(self, number: int) -> None:
        self._signal, self._signalled_at = number, time.monotonic()

    @property
    def last_signal(self) -> int:
        """0 if there was none, or the rank has long outlived it."""
        return self._signal if time.monotonic() < self._signalled_at + _SIGNAL_MEMORY else 0

    def cause_of_death(self) -> tuple[Cause, Doubt]:
        """Once it has died: why, and whether that may only have followed from another death."""
        zombie = process_status(self.pid)
        status = int(zombie[-1]) if zombie else self._status_once_reaped() or self.last_signal
        if os.WTERMSIG(status) == signal.SIGKILL and self.last_signal in CANCELLING:
            status = self.last_signal
        if not status:
            return Cause("failed", f"{self.title} {self._EARLY_EXIT}"), Doubt.MUCH
        cause = cause_of_exit(self.title, status)
        if os.WIFEXITED(status):
            return cause, Doubt.SOME
        return cause, Doubt.NONE if os.WTERMSIG(status) in _CRASHES else Doubt.MUCH

    def _status_once_reaped(self) -> int:
        """Linux keeps it from 6.15."""
        info = bytearray(_PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        if self.descriptor is not None:
            with suppress(OSError):
                fcntl.ioctl(self.descriptor, _PIDFD_GET_INFO, info)
        return int(_PIDFD_INFO.unpack(info)[1])


class WatchedSolverRank(WatchedRank):
    """A rank of a solver executable. It has no exceptions, so it reports each error at once."""

    _EARLY_EXIT = "ended without calling longship_detach"
    last_error = ""

    def cause_of_death(self) -> tuple[Cause, Doubt]:
        cause, doubt = super().cause_of_death()
        ending = cause.text.replace("(by a user", "(by MPI_Abort, a user")
        if not self.last_error or cause.status == "cancelled":
            return cause._replace(text=ending), doubt
        return Cause("failed", f"{ending}, after this error: {self.last_error}"), Doubt.NONE


def unclaimed(cause: Cause) -> Cause:
    """Of a rank's death. Had the job been cancelled, `longship run` would have said so by now."""
    if cause.status != "cancelled":
        return cause
    hint = "Its launcher does that after MPI_Abort, or when a rank exits without MPI_Finalize"
    return Cause("failed", f"{cause.text}. {hint}")


class WatchedStep(WatchedProcess):
    """Slurm's daemon for a step. Unless told to, it lets the other tasks wait for a dead one."""

    def kill(self) -> None:
        step = f"{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_STEP_ID']}"
        with suppress(LongshipError):
            slurm.ask("scancel", "--signal=KILL", step, seconds=5)


def own_launchers(pid: int, node: str, ranks: int, is_executable: bool) -> list[WatchedProcess]:
    """Those that may be killed if they outlast a failed run."""
    launchers = launchers_above(pid, node, own_only=True)
    if not is_executable:
        return launchers
    if ranks == 1 and not re.search(r"/lib[^/\n]*mpi[^/\n]*$", proc_text(pid, "maps"), re.M):
        return []  # its launcher's other tasks are runs of their own
    parent = int([*process_status(pid), "0", "0"][1])
    if proc_text(parent, "comm").strip() == "slurmstepd" and slurm.in_step(os.environ):
        return [] if slurm.in_batch_script(os.environ) else [WatchedStep(parent, "the step")]
    return launchers


def launchers_above(pid: int, node: str, *, own_only: bool = False) -> list[WatchedProcess]:
    """`own_only` stops at any other program, above which a launcher may have further work."""
    found = []
    while status := process_status(pid):
        pid = int(status[1])
        if (name := proc_text(pid, "comm").strip()).startswith(_LAUNCHERS):
            found.append(WatchedProcess(pid, f"the launcher {name} (pid {pid}) on {node}"))
        elif own_only:
            break
    return found


def launchers_of_this_step(node: str) -> list[WatchedProcess]:
    """The srun that started this step, if it is on this node, and any mpiexec that started it."""
    if not (port := int(os.environ.get("SLURM_SRUN_COMM_PORT", 0))):
        return []
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = (
        row.split() for table in tables if table.exists() for row in table.read_text().splitlines()
    )
    listeners = (row for row in rows if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING)
    sockets = {f"socket:[{row[9]}]" for row in listeners}
    for pid in all_pids() if sockets else ():
        with suppress(OSError):
            is_srun = proc_text(pid, "comm").strip() == "srun" and not _is_of_another_job(pid)
            if is_srun and sockets & set(map(os.readlink, Path(f"/proc/{pid}/fd").iterdir())):
                srun = WatchedProcess(pid, f"the launcher srun (pid {pid}) on {node}")
                return [srun, *launchers_above(pid, node)]
    return []


def _is_of_another_job(pid: int) -> bool:
    jobs = re.findall(r"(?:^|\0)SLURM_JOB_ID=(\d+)", proc_text(pid, "environ"))
    return bool(jobs) and jobs != [os.environ.get("SLURM_JOB_ID")]


def this_step(run_dir: str, run_name: str, srun: WatchedProcess | None) -> SlurmStep | None:
    given = os.environ
    if not slurm.in_step(given) or slurm.in_batch_script(given) or "SLURM_HET_SIZE" in given:
        return None
    name = f"{given.get('SLURM_JOB_ID')}.{given['SLURM_STEP_ID']}"
    step = SlurmStep(given.get("SLURM_CLUSTER_NAME", ""), name, run_dir, run_name)
    if srun:
        step = step._replace(srun=srun.title)
        with suppress(OSError):
            if (output := Path(f"/proc/{srun.pid}/fd/2")).is_file():
                return step._replace(output=os.readlink(output), offset=output.stat().st_size)
    return step
