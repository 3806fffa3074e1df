import pytest
from support.templates import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)
