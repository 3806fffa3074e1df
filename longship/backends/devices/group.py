"""Deals a node's ranks to its devices, which then work at the same time."""

import os
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from longship._native.backends.callback import Batch
from longship.backends.devices.staging import Pipeline


class DeviceGroup:
    """The ranks are those that have called so far: a host on its own node is not told of them."""

    def __init__(self, pipelines: Sequence[Pipeline]) -> None:
        self.pipelines = pipelines
        self._device_of: dict[int, int] = {}
        self._lock = threading.Lock()
        self._cpus: set[int] = set()
        self._threads = ThreadPoolExecutor(len(pipelines), "device", partial(_bind, self._cpus))

    @property
    def peak_bytes(self) -> int:
        return sum(pipeline.peak_bytes for pipeline in self.pipelines)

    def use_cpus(self, cpus: Collection[int]) -> None:
        """For its threads, which would otherwise share the core of the worker that starts them."""
        self._cpus.update(cpus)

    def evaluate(self, batch: Batch) -> None:
        own, *others = [
            partial(self.pipelines[device].evaluate, batch.inputs, batch.outputs, rows)
            for device, rows in self._shares(batch.parts).items()
        ]
        started = [self._threads.submit(call) for call in others]
        try:
            retries = own()
        finally:
            wait(started)  # they write to the request's memory
        batch.usage.retries = retries + sum(each.result() for each in started)
        batch.usage.device_bytes = self.peak_bytes

    def _shares(self, parts: Sequence[tuple[int, int]]) -> dict[int, range]:
        """Each device's rows. They lie together, because the parts are in the order of rank."""
        with self._lock:
            if new := {rank for rank, _ in parts} - self._device_of.keys():
                self._device_of = dealt({*self._device_of, *new}, len(self.pipelines))
            device_of = self._device_of
        shares: dict[int, range] = {}
        end = 0
        for rank, rows in parts:
            first = shares[device_of[rank]].start if device_of[rank] in shares else end
            shares[device_of[rank]] = range(first, end := end + rows)
        return shares


def dealt(ranks: Collection[int], devices: int) -> dict[int, int]:
    """Each rank's device: evenly, and in the order of rank."""
    used = min(devices, len(ranks))
    return {rank: place * used // len(ranks) for place, rank in enumerate(sorted(ranks))}


def _bind(cpus: set[int]) -> None:
    if cpus:
        os.sched_setaffinity(0, cpus)
