import pytest
from support import plugins


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return plugins.build(plugins.PROBE, tmp_path_factory.mktemp("a b$x") / "libprobe.so")


@pytest.fixture(scope="session")
def host_only(tmp_path_factory):
    """With the entry point alone."""
    return plugins.build(plugins.PROBE, tmp_path_factory.mktemp("old") / "libold.so", "-DHOST_ONLY")
