import fcntl
import os

import pytest
from support.openfoam import Foam


def pytest_collection_modifyitems(items):
    """Whichever test comes first waits for the adapter, which is slow to compile on busy cores."""
    for item in items:
        if "foam" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(1000))


@pytest.fixture(scope="session")
def foam(tmp_path_factory):
    """Compiles the adapter once, for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    libraries = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "libraries"
    libraries.mkdir(exist_ok=True)
    with libraries.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return Foam(libraries)
