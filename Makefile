PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling all of TensorFlow and PyTorch takes minutes, so only what is imported gets compiled, and is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test

install: $(VENV)/.installed

demo: install
	$(BIN)/hwprof demo

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[nas]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --no-compile --editable '.[nas,cluster,dev]'
	touch $@
