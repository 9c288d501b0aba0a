PYTHON ?= python3
BIN := .venv/bin
PROFILE ?= release
TARGETS := $(or $(CARGO_TARGET_DIR),target)
TARGET := $(TARGETS)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

# The extension takes Python's symbols from the process that loads it.
export PYO3_BUILD_EXTENSION_MODULE := 1
export PYO3_NO_PYTHON := 1

.PHONY: demo test lint valgrind bench build dev extension stubs wheel

demo: build .venv/.demo
	$(BIN)/python -m davy run examples/digits.py

# The Python tests also use the debug extension and the Rust examples, which share the Rust tests' build.
test: build .venv/.test
	cargo test --workspace
	cargo build --workspace --lib --examples
	DAVY_OTHER_BUILD=$(TARGETS)/debug/libdavy_python.so DAVY_RUST_EXAMPLES=$(TARGETS)/debug/examples \
		$(BIN)/python -m pytest -n 2 --dist worksteal

lint: .venv/.test .venv/.lint
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --workspace --all-targets -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Valgrind's own arithmetic differs at NaN, and `math` has no unsafe code.
VALGRIND := valgrind --error-exitcode=1 --partial-loads-ok=no --redzone-size=256 --fair-sched=yes
valgrind:
	_DAVY_EXACT_BLOCKS=1 cargo test -p davy-kernels --lib --config "target.'cfg(all())'.runner='$(VALGRIND)'" \
		-- --skip math:: --test-threads=1

bench: build .venv/.test .venv/.bench
	$(BIN)/python benchmarks/report.py

build: .venv/.base extension
	$(BIN)/python -m compileall -q python

# Unoptimised, and quick to rebuild after an edit.
dev: .venv/.base
	$(MAKE) extension stubs PROFILE=dev

extension:
	cargo build --profile $(PROFILE) -p davy-python
	rm -f python/davy/_C.abi3.so
	cp $(TARGET)/libdavy_python.so python/davy/_C.abi3.so

stubs: extension
	PYTHONPATH=python $(BIN)/python tools/stubs.py

wheel: .venv/.wheel
	$(BIN)/maturin build --release --out dist

# The environment sees the package where it lies, in python/.
.venv/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1" numpy
	$(BIN)/python -c "import os, site; print(os.path.abspath('python'), file=open(site.getsitepackages()[0] + '/davy.pth', 'w'))"
	touch $@

.venv/.%: .venv/.base
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

.PRECIOUS: .venv/.%
