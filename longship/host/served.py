"""One programme in a ModelHost: its versions, its exact programme and its samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from longship._native.backend import NativeBackend, TensorType
from longship._native.backends.adapter import adapted
from longship._native.backends.grid import GridBackend
from longship._native.host import NO_INDEX, NativeHost, Service
from longship._native.signature import Signature
from longship.backends.common.kind import LoadedModel
from longship.errors import PlanError
from longship.host.loading import Loaded, digest_of, load, load_programme
from longship.host.model_processes import ModelProcesses, wanted_processes
from longship.plan.contract import Contract
from longship.plan.orders import Endpoint, HostOrder
from longship.records import versions
from longship.records.run_folder import programme_folder
from longship.supervisor.sockets import listen


@dataclass(frozen=True)
class Running:
    """A model that workers can evaluate."""

    model: LoadedModel
    processes: ModelProcesses | None

    def close(self) -> None:
        if self.processes:
            self.processes.close()


def _inputs_of(contract: Contract) -> object:
    return contract.signature.for_c()["tensors"][
        : len(contract.input_fields)
    ], contract.input_fields


def _in_words(contract: Contract) -> str:
    tensors = ", ".join(
        f"{tensor.dtype} ({', '.join(names)}){'' if tensor.per_row else ' once'}"
        for tensor, names in zip(contract.signature.inputs, contract.input_fields, strict=True)
    )
    return f"the tensors {tensors}"


class ServedProgramme:
    """Only one thread changes its versions."""

    def __init__(self, name: str, order: HostOrder, fail: Callable[[str], None]) -> None:
        self.name, self.place, self._fail = name, order.place, fail
        self._workers = order.slot_plan.resources.evaluating_workers
        self.cpus = {cpu for slot in order.slot_plan.resources.slots for cpu in slot.cpus}
        self.launched = load_programme(name, order.programmes[name])
        self.programme = self.launched.programme
        self.digest = digest_of(self.launched, order.programmes[name])
        self.folder = programme_folder(self.place.run_dir, name)
        self.version = 0
        self._running = {0: self._run(self.launched)}
        exact = self.launched.exact
        self._exact = self._run(exact, is_exact=True) if exact else None
        self.recorder = None
        if self.programme.record:
            from longship.host.recorder import Recorder  # slow to import

            self.recorder = Recorder(self.programme, self.folder, self.place)
        self.services: list[Service] = []
        self.endpoint = self._open_services()

    def _run(self, loaded: Loaded, *, is_exact: bool = False) -> Running:
        if loaded.model.devices:
            loaded.model.devices.use_cpus(self.cpus)
        if not (count := wanted_processes(loaded, self._workers, is_exact=is_exact)):
            return Running(loaded.model, None)
        processes = ModelProcesses(loaded, count, self._fail, is_exact=is_exact)
        return Running(processes.model, processes)

    def _listen(self, name: str, contract: Contract, backend: NativeBackend) -> Endpoint:
        address, listener = listen("host")
        self.services.append(Service(name, contract.signature, backend, listener.detach()))
        return Endpoint(name, address, contract)

    def _serve(self, loaded: Loaded, model: LoadedModel) -> Endpoint:
        return replace(
            self._listen(loaded.programme.name, loaded.contract, model.backend),
            backend=f"{model.kind}: {model.reason}",
            digest=model.digest,
            mixes_rows=model.mixes_rows,
            warnings=model.warnings,
        )

    def _open_services(self) -> Endpoint:
        own = self._serve(self.launched, self._running[0].model)
        exact = samples = None
        if self.launched.exact and self._exact:
            exact = self._serve(self.launched.exact, self._exact.model)
        if self.recorder:
            backend = self.recorder.reservoir.backend
            signature = Signature(
                own.contract.signature.contract_hash, backend.inputs, backend.outputs
            )
            samples = self._listen(self.name, Contract(signature, (), ()), backend)
        warnings = own.warnings + (exact.warnings if exact else ())
        return replace(
            own, programme_digest=self.digest, exact=exact, samples=samples, warnings=warnings
        )

    def models(self) -> Iterator[tuple[Service, LoadedModel]]:
        """Those that have telemetry."""
        running = filter(None, (self._running[self.version], self._exact))
        return zip(self.services, (each.model for each in running), strict=False)

    def attach(self, host: NativeHost) -> None:
        self.versions = host.versions(self.services[0])

    # Later versions

    def load_version(self, version: int) -> Running:
        """From its file. Raises PlanError."""
        from longship.records.programme_file import load_model_only

        loaded = load(partial(load_model_only, versions.version_file(self.folder, version)))
        if loaded.contract.stateful or self.launched.contract.stateful:
            raise PlanError(f"{self.name}: a model with state cannot be swapped. Launch it anew.")
        own, sent = loaded.contract, self.launched.contract
        placed = (chain(*each.place(self.programme)) for each in (sent, own))
        pairs = list(zip(*placed, strict=True))
        tensors = [each.signature.inputs + each.signature.outputs for each in (sent, own)]
        warnings = {
            self._conversion(a.name, tensors[0][a.tensor], tensors[1][b.tensor]) for a, b in pairs
        }
        if self.programme._sees_neighbours:
            self._check_neighbours(sent, own)
        elif loaded.model.mixes_rows and not self.launched.model.mixes_rows:
            warnings.add(f"active= now changes its answers, because {loaded.model.mixes_rows}.")
        running = self._run(loaded)
        backend = running.model.backend
        if isinstance(backend, GridBackend):
            backend.answer_into(sent.signature, pairs[len(self.programme.inputs) :])
        elif own.layout != sent.layout:
            backend = adapted(backend, (sent.signature, own.signature), pairs)
        said = (*loaded.model.warnings, *sorted(warnings - {""}))
        return replace(running, model=replace(running.model, backend=backend, warnings=said))

    def _check_neighbours(self, sent: Contract, own: Contract) -> None:
        axes = sent.signature.grid_axes
        if lost := sorted(set(axes) - set(own.signature.grid_axes)):
            raise PlanError(
                f"{self.name}: the ranks may send blocks with {lost[0]} axes, for the launched "
                "model, and the new one takes none. Launch with a model of its kind."
            )
        if axes and _inputs_of(own) != _inputs_of(sent):  # its pieces are read where they lie
            raise PlanError(
                f"{self.name}: the ranks send {_in_words(sent)}, for the launched model, and the "
                f"new one has {_in_words(own)}. With halo= these must be the same. Convert the "
                "new model, or launch with one like it."
            )
        if own.signature.lengths != sent.signature.lengths:
            raise PlanError(
                f"{self.name}: the launched model's arguments have the lengths "
                f"{sent.signature.lengths} in that order, and the new one's have "
                f"{own.signature.lengths}. Put its arguments in the same order."
            )

    def _conversion(self, field: str, sent: TensorType, own: TensorType) -> str:
        """A warning, or "". Raises PlanError if the ranks' type will not do for the model."""
        types = [each.half_type or each.dtype.name for each in (sent, own)]
        if types[0] == types[1] or types == ["float64", "float32"]:
            return ""
        if types == ["float32", "float64"]:
            return "its values are rounded to float32 on the way, as the launched model's were."
        raise PlanError(
            f"{self.name}: the ranks send '{field}' as {types[0]}, for the launched model, and the "
            f"new one takes {types[1]}. Convert the new model, or launch with one of its type."
        )

    def install(self, version: int, running: Running, first_index: int) -> None:
        self._running[version] = running
        self.versions.add(running.model.backend, version, first_index)
        self.version = version

    def resume(self, version: int) -> None:
        self.install(version, self.load_version(version), NO_INDEX)
        self.endpoint = replace(self.endpoint, version=version)

    def retire_old_versions(self) -> bool:
        """Whether any are left."""
        if len(self._running) > 1:
            oldest = self.versions.retire()
            for version in [version for version in self._running if version < oldest]:
                self._running.pop(version).close()
        return len(self._running) > 1

    def close(self) -> None:
        """After the host's threads have stopped."""
        for running in filter(None, (*self._running.values(), self._exact)):
            running.close()
