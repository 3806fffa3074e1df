import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Ranks that pose as separate nodes talk over MPI's network layer.
os.environ.update(UCX_NET_DEVICES="lo", FI_TCP_IFACE="lo")


# pytest-mpi would skip any test with "mpi" as an id.
@pytest.fixture(scope="module", params=["shm", "mpi"], ids=["shared", "messages"])
def channel(request):
    """A test that uses this is part of the contract, which both channels keep."""
    return request.param
