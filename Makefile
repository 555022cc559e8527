# Every target sets up what it needs in .venv, given Python 3.11 or later, Rust and make.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# As an extension module, the crate does not link Python, which its own tests do not need.
CARGO := cd kernels && PYO3_BUILD_EXTENSION_MODULE=1 cargo
# Two workers fill two cores, so more threads would only wait. Many tests start Python anew, which
# is quicker with bytecode.
QUICKLY := OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=
PYTEST := pytest -q -n 2 --dist loadgroup
SOURCES := pyproject.toml kernels/Cargo.toml kernels/Cargo.lock $(shell find kernels/src -name '*.rs')

.PHONY: example test test-slow test-oldest audit lint generate docs bench

example: .venv/built
	$(BIN)/polars-eval compare examples/data/tumours.csv --actual actual --predicted score

test: .venv/built .venv/with-test
	$(CARGO) test --release --locked --quiet
	$(QUICKLY) POLARS_MAX_THREADS=1 $(BIN)/$(PYTEST) -m "not slow"

test-slow: .venv/built .venv/with-test
	$(QUICKLY) $(BIN)/$(PYTEST) -m slow

audit: .venv/built
	$(BIN)/python benchmarks/audit.py

# The tests, with each dependency at its declared lower bound. It shares the kernels of .venv.
test-oldest: .venv/built
	$(PYTHON) -m venv --clear .venv/oldest
	$(BIN)/python scripts/oldest.py .venv/oldest
	$(QUICKLY) .venv/oldest/bin/$(PYTEST) $(TESTS)

lint: .venv/built .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	cd kernels && cargo fmt --check && cargo clippy --all-targets --locked -- -D warnings
	scripts/check_targets.sh

generate: .venv/built .venv/with-test
	$(BIN)/python scripts/generate.py

docs: .venv/built .venv/with-test
	$(BIN)/python scripts/manual.py site
	@echo "To read and search it: $(PYTHON) -m http.server --bind 127.0.0.1 --directory site"

bench: .venv/built .venv/with-bench
	$(BIN)/python benchmarks/run.py

.venv/created:
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	touch $@

.venv/built: .venv/created $(SOURCES)
	@echo "Building the kernels; the first time takes a few minutes."
	$(INSTALL) --editable .
	touch $@

.venv/with-%: .venv/created pyproject.toml
	$(INSTALL) --group $*
	touch $@
