PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SECONDS ?= 300
# The checks of every pointer are left to the address sanitizer: on Eigen they take many minutes a file to compile.
SANITIZERS := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope \
	-fno-sanitize=null,alignment,object-size,pointer-overflow,vptr --param=asan-instrumentation-with-call-threshold=0
CPP := $(wildcard cpp/*.?pp cpp/bindings/*.?pp)

.PHONY: install demo test test-avx2 lint format score bench fuzz sanitize wheel

install: .venv/.libraries .venv/.built

.venv/.tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip scikit-build-core pybind11 cmake ninja
	touch $@

# Apart from the core, so that `make --jobs 2` fetches them while that compiles.
.venv/.libraries: .venv/.tools pyproject.toml
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --only-deps '.[dev]'
	touch $@

.venv/.built: .venv/.tools pyproject.toml CMakeLists.txt $(CPP)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --no-deps --editable . \
		--config-settings=build-dir=build/dev
	touch $@

demo: install
	$(BIN)/netlaw demo

# Threads that spin while they wait would hold up the other process.
test: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

# As a CPU without AVX-512 runs them.
test-avx2: install
	NETLAW_CORE=avx2 NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" ATEN_CPU_CAPABILITY=avx2 $(BIN)/pytest --numprocesses 2

score: install
	$(BIN)/python bench/score.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP)

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CPP)

bench: install
	$(BIN)/pip install --quiet -r bench/requirements.txt
	$(BIN)/pip install --quiet --no-deps lingam pygam
	bash -o pipefail -c '$(BIN)/python bench/run.py $(TABLES) | tee build/benchmarks.md'

fuzz: install
	$(BIN)/python tests/test_fuzz.py $(SECONDS)

# Without site (-S), the editable installation cannot take the place of this one.
sanitize: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --no-deps --upgrade --target build/sanitized . \
		--config-settings=build-dir=build/sanitize --config-settings=cmake.define.NETLAW_ARCH=native \
		--config-settings=cmake.build-type=None \
		--config-settings=cmake.define.CMAKE_CXX_FLAGS="$(SANITIZERS)"
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONPATH="build/sanitized:$$(echo .venv/lib/*/site-packages)" \
		$(BIN)/python -S -m pytest --capture=sys tests/test_simulate.py tests/test_kernels.py tests/test_formulas.py tests/test_fuzz.py

# The wheel is built from the sdist, repaired, and tried in an environment of its own.
wheel: install
	$(BIN)/pip install --quiet build auditwheel patchelf
	rm -rf dist build/plain build/trial
	$(BIN)/python -m build --outdir build/plain
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/plain/*.whl
	cp build/plain/*.tar.gz dist
	$(PYTHON) -m venv build/trial
	build/trial/bin/pip install --quiet pytest scikit-learn dist/*.whl
	for core in $$(build/trial/bin/python -c "from netlaw._core import baseline as b; print('baseline', *b.faster_variants())"); do \
		NETLAW_CORE=$$core build/trial/bin/pytest -q tests/test_simulate.py tests/test_kernels.py tests/test_formulas.py || exit; \
	done
	build/trial/bin/pytest -q tests/test_scale.py -k each_build
