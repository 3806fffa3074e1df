"""Describes the extension module to cffi. setup.py runs this from the project's root."""

import re
from pathlib import Path

from cffi import FFI

NATIVE = Path("native")

# cffi reads these headers themselves, so they hold only plain declarations. In order of use.
BOUND_HEADERS = [
    "common/types.h",
    "common/signature.h",
    "views/array.h",
    "fields/spec.h",
    "client/client.h",
    "views/overlap.h",
    "client/relay.h",
    "backends/backend.h",
    "backends/onnxruntime.h",
    "host/host.h",
    "signals/handlers.h",
    "forests/spec.h",
    "kernels/steps.h",
    "backends/fused.h",
    "grids/grid.h",
    "backends/table.h",
    "backends/plugin.h",
    "backends/adapter.h",
    "backends/indices.h",
    "backends/processes.h",
    "backends/reservoir.h",
    "equation/equation.h",
]

PYTHON_CALLBACKS = """
extern "Python" ls_batch_status ls_python_evaluate(void *, const ls_batch *);
extern "Python" int ls_python_halo(void *, const double *, double *, int32_t);
extern "Python" int ls_python_sum(void *, double *, int32_t);
"""


def declarations(header: str) -> str:
    return re.sub(r"^#.*$", "", (NATIVE / header).read_text(), flags=re.MULTILINE)


builder = FFI()
builder.cdef("".join(map(declarations, BOUND_HEADERS)) + PYTHON_CALLBACKS)
builder.cdef("static const int LS_GCC_VERSION;")
builder.set_source(
    "longship._native._core",
    "".join(f'#include "{header}"\n' for header in BOUND_HEADERS),
    # solver/ is the C interface, which setup.py links into liblongship.
    sources=sorted(str(path) for path in NATIVE.glob("*/*.c") if path.parent.name != "solver"),
    depends=sorted(map(str, NATIVE.glob("*/*.h"))),
    include_dirs=[str(NATIVE)],
    define_macros=[("_GNU_SOURCE", "1"), ("LS_GCC_VERSION", "__GNUC__")],
    libraries=["dl", "m", "pthread"],
    # No contraction: a result must not depend on where the compiler chose to fuse a multiply.
    extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
)
