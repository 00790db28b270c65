PYTHON ?= python3
CORES ?= all
BIN := .venv/bin/

.PHONY: run test install lint test-browser test-slurm calibrate bench

# make run CONFIG=config/smollm2.yaml
run: install
	$(BIN)snakemake --cores $(CORES) --quiet rules host $(if $(CONFIG),--configfile $(CONFIG))

test: install
	$(BIN)pytest -n 2 --dist loadfile

test-browser: install
	$(BIN)pytest -m browser

test-slurm: install
	tests/slurm-cluster $(BIN)pytest -m slurm

lint: install
	$(BIN)ruff check
	$(BIN)ruff format --check
	$(BIN)mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow
	$(BIN)snakemake --lint

# make bench CASES="train generate"
bench: install
	PYTHONPATH=benchmarks $(BIN)python -m speed.run $(CASES)

calibrate: install
	$(MAKE) run CONFIG=benchmarks/calibration.yaml
	$(BIN)python benchmarks/interval_coverage.py
	$(BIN)python benchmarks/calibrate.py

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Vestige needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile --requirement requirements.lock --editable .
	.venv/bin/python -m compileall -qq -j 0 .venv/lib || true # on all cores, unlike pip
	touch $@
