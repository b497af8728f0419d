# `make run` and `make test` each build .venv from the pinned versions first.
PYTHON ?= python3
CORES ?= 8
DEVICE = auto
BIN := $(CURDIR)/.venv/bin
ACTIVE := PATH="$(BIN):$$PATH"

.PHONY: run test test-full test-gpu lint generate install

run: install
	$(ACTIVE) snakemake --cores $(CORES)

test: install
	$(ACTIVE) pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-full: install
	$(ACTIVE) pytest --numprocesses auto --dist worksteal --full

# Every stage on the GPU, against the CPU. With DEVICE=cpu, the CPU stands in for the GPU.
test-gpu: install
	$(ACTIVE) python tests/gpu_check.py --device $(DEVICE)

lint: install
	$(ACTIVE) ruff check .
	$(ACTIVE) ruff format --check .
	$(ACTIVE) mypy
	$(ACTIVE) snakefmt --check Snakefile workflow

# The files that are written from the code. Tests hold them current.
generate: install
	$(ACTIVE) python tools/write_catalogue.py
	$(ACTIVE) python tools/write_parameters_page.py

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "capswitch needs Python 3.11 to 3.14. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --constraint requirements.lock pip
	"$(BIN)/python" -m pip install --quiet --constraint requirements.lock --editable ".[dev,slurm]"
	touch $@
