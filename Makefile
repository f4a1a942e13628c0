# Every CPU target makes its own virtual environment on first use. The GPU targets install nothing: they use
# PYTHON as it is, which needs the packages that docs/gpu.md lists. ARGS goes to pytest or to the benchmark.

PYTHON ?= python3
WORKERS ?= 2
ARGS ?=

.PHONY: demo demo-filters docs test pytest test-slow test-windows lint bench \
	model-gpu check-gpu test-gpu bench-gpu sanitize-gpu clean

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

demo-filters: .venv-filters/installed
	.venv-filters/bin/python examples/filters.py

# A broken link fails the build. The site's search works only through a web server.
docs: .venv-docs/installed
	rm -rf build/pages && mkdir -p build/pages
	cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples requirements build/pages
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" mkdocs build
	@echo "To read it at http://127.0.0.1:8000, run: $(PYTHON) -m http.server --bind 127.0.0.1 --directory build/site"

lint: .venv-test/installed
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

# mypy takes a minute of one core, so it runs beside the tests.
test: .venv-test/installed
	$(MAKE) -j2 lint pytest

pytest: .venv-test/installed
	.venv-test/bin/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

# Needs 16 GiB of memory, python3.11, python3.13, and Debian's qemu-user and binutils-aarch64-linux-gnu.
# Run it again to resume; ARGS=--help tells more.
test-slow: .venv-test/installed
	.venv-test/bin/python tests/slow_suite.py --workers $(WORKERS) $(ARGS)

# Runs the plain tests with Windows' Python under Wine. Needs x86-64 Linux, Debian's wine and wine64, and micromamba.
test-windows: .venv-windows/installed
	tests/wine.sh -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

OTHER_BENCHMARKS = bench-sweep bench-scaling bench-models bench-pyramids bench-out_of_core bench-workloads \
	bench-filters bench-jobs bench-knock_out bench-compare
.PHONY: $(OTHER_BENCHMARKS)

$(OTHER_BENCHMARKS): bench-%: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.$* $(ARGS)

model-gpu: .venv-test/installed
	PYTHONPATH=tests .venv-test/bin/python -m benchmarks.gpu_model $(ARGS)

check-gpu:
	PYTHONPATH=tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m check_gpu $(ARGS)

# The other files use no GPU, and import packages that a GPU machine need not have.
GPU_TESTS = random_cases reported_faults rules arithmetic against_torch bad_arguments \
	absurd_arguments schedules gpu_schedules gpu_staging cuda_launch jax pyramid \
	torch_autograd torch_compile torch_enable torch_functions torch_modules torch_operators

test-gpu:
	$(PYTHON) -m pytest --gpu $(GPU_TESTS:%=tests/test_%.py) $(ARGS)

bench-gpu:
	$(PYTHON) -m benchmarks.gpu $(ARGS)

# With PyTorch's cache off, each tensor is an allocation of its own, whose bounds the sanitizer can see.
# Libraries probe the driver with calls that may fail harmlessly, and poolkit checks its own.
sanitize-gpu:
	for tool in memcheck racecheck synccheck; do \
		PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
		compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
		$(PYTHON) -m pytest --gpu --examples 0.1 -k torch_cuda \
		tests/test_random_cases.py tests/test_reported_faults.py $(ARGS) || exit; \
	done

clean:
	rm -rf .venv-demo .venv-docs .venv-filters .venv-test .venv-bench .venv-windows build dist

# Compiling every module ahead of use would double the time that an install takes. So Python must be free to
# keep the bytecode of those that it imports, which container images often forbid.
unexport PYTHONDONTWRITEBYTECODE
.venv-%/installed: requirements/%.txt pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --no-compile --editable . --requirement $<
	touch $@

.venv-test/installed: requirements/portable.txt

# uv can choose packages for another system, which pip cannot. The .pth file puts src on the path, and hides
# the module with which Python would ask Wine for more about the machine than it can answer. With a Python
# before 3.13, Dask's clusters wait for equal readings of the clock, and Wine's clock is too fine for that.
WINDOWS_PACKAGES = .venv-windows/python/Lib/site-packages
.venv-windows/installed: requirements/portable.txt pyproject.toml
	rm -rf .venv-windows
	$(PYTHON) -m venv .venv-windows/tools
	.venv-windows/tools/bin/python -m pip install --quiet uv
	CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-windows/python" \
		--platform win-64 --override-channels --channel conda-forge python=3.13
	.venv-windows/tools/bin/uv pip install --quiet --python .venv-windows/tools/bin/python \
		--target $(WINDOWS_PACKAGES) --python-platform windows --python-version 3.13 --only-binary :all: \
		-r pyproject.toml -r $<
	printf '../../../../src\nimport sys; sys.modules["_wmi"] = None\n' > $(WINDOWS_PACKAGES)/wine.pth
	tests/wine.sh -m poolkit
	touch $@
