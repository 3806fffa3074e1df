# The module that cffi builds from the headers listed in native/build_cffi.py.
from typing import Any

ffi: Any
lib: Any
