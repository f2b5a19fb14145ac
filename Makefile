PYTHON ?= python3
# The release that the project is tested on. For another build: make TORCH='torch --index-url ...'
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: install serve test lint

install: .venv/installed

serve: install
	$(BIN)/groundglass serve $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
