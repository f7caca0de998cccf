# Each target first creates .venv, with the Python in .python-version and the versions in constraints.txt.
BIN := .venv/bin
UV := $(or $(shell command -v uv),build/uv/bin/uv)
WHEELS := --only-binary :all: --no-binary mat-io
INSTALL := $(UV) pip install --python .venv --compile-bytecode $(WHEELS) --constraints constraints.txt --editable

demo: .venv/ready
	$(BIN)/vibroc demo

test: .venv/ready
	$(BIN)/pytest -n 2

# Needs the compilers and emulators that .ci/run installs.
test-slow: .venv/ready-dev
	$(BIN)/pytest -n 2 -m slow

# mypy and import-linter need the directories in their installed layout.
lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -R api build/lint/vibroc && cp -R core csrc codegen identify sim build/lint/vibroc
	cd build/lint && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache vibroc
	cd build/lint && ../../$(BIN)/lint-imports ../../.importlinter --no-cache

# Pin the latest release of every library.
constraints: | $(UV)
	$(UV) pip compile pyproject.toml --extra dev --universal $(WHEELS) --upgrade --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt

build/uv/bin/uv:
	python3 -m venv build/uv && build/uv/bin/pip install --only-binary :all: uv \
		|| { echo "error: install uv (https://docs.astral.sh/uv/), then run make again"; exit 1; }

# uv downloads that Python if it is not installed.
.venv/ready: pyproject.toml setup.py constraints.txt .python-version | $(UV)
	$(UV) venv --clear .venv \
		|| { echo "error: install Python $$(cat .python-version) (https://www.python.org/downloads/), then run make again"; exit 1; }
	$(INSTALL) '.[test]'
	touch $@

.venv/ready-dev: .venv/ready
	$(INSTALL) '.[dev]'
	touch $@

.PHONY: demo test test-slow lint constraints
