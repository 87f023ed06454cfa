PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOCK := requirements.lock
LOCKED_TORCH := 2.13.0

# Packages are compiled as they are first imported. Where a container sets this, every process that
# a test starts would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test gpu bench lint docs setup lock

demo: $(INSTALLED)
	$(BIN)/lgan fit --config spiral

# The simulated device stays registered once it is, so its tests get a process of their own.
test: $(INSTALLED)
	LGAN_TEST_DEVICE=simulated $(BIN)/pytest tests/gpu -m quick; simulated=$$?; \
	$(BIN)/pytest -n 2 --dist worksteal && exit $$simulated

# It ends within 8 minutes: the benchmark gets the time that the tests leave. DEVICE=cpu runs the
# same code at tiny sizes, with no GPU.
gpu: DEVICE = cuda
gpu: TINY = $(filter cpu,$(DEVICE))
gpu: $(INSTALLED)
	@end=$$(($$(date +%s) + 440)); export LGAN_TEST_DEVICE=$(DEVICE); \
	timeout --kill-after=10 240 $(BIN)/pytest -n auto --maxprocesses 4 tests/gpu \
		tests/transport/test_gpu.py; tests=$$?; \
	$(if $(TINY),TRITON_INTERPRET=1) $(BIN)/python benchmarks/gpu.py --device $(DEVICE) \
		--seconds $$((end - $$(date +%s))) $(if $(TINY),--sizes 40 --steps 6) && exit $$tests

bench: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From scratch, as Sphinx warns only about the pages that it reads again.
docs: $(INSTALLED)
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs site
	@echo "Open site/index.html"

setup: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Compiling every file of every package would take longer than installing them.
$(INSTALLED): $(LOCK) pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --requirement $(LOCK)
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

# One lock for every platform and Python version. It keeps the pins that still fit: delete one to
# upgrade it. CUDA's packages are left out, as a CUDA build of torch asks for its own and a CPU
# build needs none.
lock: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	echo 'torch==$(LOCKED_TORCH)' | $(BIN)/uv pip compile pyproject.toml --extra dev --constraints - \
		--universal --python-version 3.11 --no-annotate --custom-compile-command 'make lock' \
		--quiet --output-file $(LOCK)
	grep -Ev '^(nvidia-|cuda-)' $(LOCK) > $(LOCK).new
	mv $(LOCK).new $(LOCK)
