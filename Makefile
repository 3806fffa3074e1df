PYTHON ?= python3
VENV ?= .venv

include tests/native/native.mk
