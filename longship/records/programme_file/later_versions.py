"""Programme files for the versions of a running programme. Each can be launched as it is."""

import json
from pathlib import Path

import numpy as np

from longship.backends.common.jacobians import without_jacobians
from longship.backends.common.kind import LoadedModel
from longship.backends.registry import kind_of, load_model
from longship.plan.learning.successor import successor
from longship.plan.spec import ProgrammeSpec
from longship.records.files import check_own
from longship.records.programme_file import container, declaration, models, parts, program
from longship.records.programme_file.saved_model import PROGRAM_VERSION


class VersionFiles:
    """It runs no code of a new model, and packs `exact` and `fit` only once."""

    def __init__(self, launched: ProgrammeSpec) -> None:
        self._launched, self._beside_model = launched, parts.pack_beside_model(launched)

    def save_launched(self, path: Path) -> None:
        self._write(self._launched, parts.pack_model(self._launched, compiles=False), path)

    def save(self, source: Path, path: Path) -> None:
        check_own(source)
        with container.opened(source) as file, container.blaming(file):
            arrays = container.read(file)[0]
            plain = json.loads(arrays.pop("declaration").item())
            declared = declaration.from_plain(plain, None) if "inputs" in plain else None
            own = {"model": plain["model"]}, parts.of_model(arrays)
        self._write(successor(self._launched, declared), own, path)

    def _write(self, new: ProgrammeSpec, model: parts.Part, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        version = max(map(declaration.format_for, (new, self._launched)))
        container.save(path, parts.joined(new, model, self._beside_model), version)


def copy_for_update(source: Path, path: Path) -> None:
    """Of a model's own file, the copy has no fields, and so takes those of the programme."""
    import h5py

    source = source.expanduser().absolute()
    if source.suffix.lower() in (".h5", ".hdf5") or (source.is_file() and h5py.is_hdf5(source)):
        with container.opened(source) as file, container.blaming(file):
            arrays = container.read(file)[0]
    else:
        unbound = ProgrammeSpec(source.name[:30] or "model", source, {"x": 1}, {"y": 1})
        described, arrays = parts.pack_model(unbound, compiles=False)
        arrays = {"declaration": np.array(json.dumps(described).encode()), **arrays}
    container.save(path, arrays, container.FORMAT)


def save_candidate(new: ProgrammeSpec, path: Path) -> LoadedModel:
    """Loads what it saves. That is stored compiled where it can be, so a host needs no library."""
    described, arrays = parts.pack_model(new, compiles=False)
    stored = models.unpack(described["model"], arrays)
    model = load_model(without_jacobians(new._with(model=stored)._on_cpu()))
    kind = kind_of(stored) if new.device == "cpu" else None
    if model.program and kind and kind.stores_program and kind.stores_program(stored):
        described["model"] |= {PROGRAM_VERSION: program.VERSION}
        arrays = arrays | program.to_arrays(model)
    container.save(path, parts.joined(new, (described, arrays)), declaration.format_for(new))
    return model
