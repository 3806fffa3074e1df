import pytest
from support.openfoam import Foam


@pytest.fixture(scope="session")
def foam(tmp_path_factory):
    """Compiles the adapter, once."""
    return Foam(tmp_path_factory.mktemp("libraries"))
