"""Builds the C core, and ships its public headers. The package's metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithHeaders(build_py):
    def run(self) -> None:
        super().run()
        self.copy_tree("native/include", str(Path(self.build_lib, "longship", "include")))


setup(cffi_modules=["native/build_cffi.py:builder"], cmdclass={"build_py": BuildWithHeaders})
