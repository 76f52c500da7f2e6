# Needs only Python 3.11 or later. Everything else is installed into .venv.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test lint gpu-check

demo: .venv/installed
	mkdir -p demo
	cd demo && "$(BIN)/latentgen" encode ../examples/fashion-mnist.npz
	cd demo && "$(BIN)/latentgen" fit --optimizer gnn
	cd demo && "$(BIN)/latentgen" sample -n 64 --overwrite
	@echo "Open demo/samples-sheet.png"

test: .venv/installed-dev
	"$(BIN)/pytest" -n auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

# It installs nothing, since a GPU machine may have no network. It uses .venv if there is one.
gpu-check:
	"$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON))" -m benchmarks.gpu_check

.venv/installed: pyproject.toml
	"$(PYTHON)" -m venv .venv
	"$(BIN)/python" -m pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	"$(BIN)/python" -m pip install --editable ".[dev]"
	touch $@
