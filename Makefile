# Needs only Python 3.11 or later. Everything else is installed into .venv.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test lint

demo: .venv/installed
	mkdir -p demo
	cd demo && "$(BIN)/latentgen" encode ../examples/fashion-mnist.npz
	cd demo && "$(BIN)/latentgen" fit --optimizer gnn
	cd demo && "$(BIN)/latentgen" sample -n 64 --overwrite
	@echo "Open demo/samples-sheet.png"

test: .venv/installed-dev
	"$(BIN)/pytest" -n auto --maxprocesses 4

lint: .venv/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

.venv/installed: pyproject.toml
	"$(PYTHON)" -m venv .venv
	"$(BIN)/python" -m pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	"$(BIN)/python" -m pip install --editable ".[dev]"
	touch $@
