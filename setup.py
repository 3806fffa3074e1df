"""Builds the C core. The package's metadata is in pyproject.toml."""

from setuptools import setup

setup(cffi_modules=["native/build_cffi.py:builder"])
