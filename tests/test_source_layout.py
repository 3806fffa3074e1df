"""Rules for the source tree that import-linter and the compilers cannot check."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEADERS = sorted(ROOT.glob("native/**/*.[hH]"))
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("longship/**/*.py")
}
NATIVE_LAYERS = {
    "common": [],
    "views": ["common"],
    "fields": ["common", "views"],
    "trust": ["common", "views", "fields"],
    "client": ["common", "views", "fields", "trust"],
    "solver": ["common", "views", "fields", "client", "include"],
    "forests": ["common"],
    "kernels": ["common", "forests"],
    "backends": ["common", "kernels", "include"],
    "grids": ["common", "kernels", "backends"],
    "host": ["common", "backends"],
}


def imports_of(path):
    """Those inside functions, and those only for type checkers, count too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_no_files_import_each_other_in_a_circle():
    graph = {name: set(imports_of(path)) & MODULES.keys() for name, path in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES) > 300


@pytest.mark.parametrize("folder", NATIVE_LAYERS)
def test_c_includes_point_down(folder):
    text = "".join(path.read_text() for path in ROOT.glob(f"native/{folder}/*.[ch]"))
    assert set(re.findall(r'#include "(\w+)/', text)) - {folder} <= set(NATIVE_LAYERS[folder])


def test_no_folder_has_25_files():
    files = [*MODULES.values(), *ROOT.glob("native/**/*.[chCH]")]
    assert max(Counter(path.parent for path in files).values()) < 25


def test_only_the_public_headers_have_include_guards_and_each_has_its_own():
    """The others say `#pragma once`, so two files of one name cannot hide each other."""
    guarded = {
        path: found[1]
        for path in HEADERS
        if (found := re.search(r"#ifndef (\w+)\n#define \1\n", path.read_text()))
    }
    assert guarded == {path: f"{path.stem.upper()}_H" for path in ROOT.glob("native/include/*.h")}
