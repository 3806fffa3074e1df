import gc

import pytest
import torch
from support.stand_in import Machine

from longship.backends import library_settings


@pytest.fixture
def machine(monkeypatch):
    """Call it with the number of pretend devices."""
    # A device sets PyTorch's precision for the process, and later tests' pickles would carry that.
    before = library_settings._read(list(library_settings._DEFAULTS))
    yield lambda count=1: Machine(count).install(monkeypatch.setattr)
    gc.collect()  # while the stand-in is still there to free the buffers
    library_settings._write(before)

    torch.backends.cudnn.fp32_precision = "none"
    torch.backends.cudnn.allow_tf32 = True
