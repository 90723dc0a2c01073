PYTHON ?= python3
BIN := .venv/bin
CPP := $(wildcard cpp/*.?pp cpp/bindings/*.?pp)

.PHONY: install demo test lint format bench

install: .venv/.built

.venv/.tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 scikit-build-core pybind11 cmake ninja
	touch $@

.venv/.built: .venv/.tools pyproject.toml CMakeLists.txt $(CPP)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]' \
		--config-settings=build-dir=build/host --config-settings=cmake.define.NETLAW_HOST_ONLY=ON
	touch $@

demo: install
	$(BIN)/netlaw demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP)

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CPP)

bench: install
	$(BIN)/pip install --quiet -r bench/requirements.txt
	$(BIN)/pip install --quiet --no-deps adelie
	$(BIN)/python bench/run.py $(TABLES)
