PYTHON ?= python3
CORES ?= all
BIN := .venv/bin/
BOOTSTRAP := $(if $(shell command -v uv),,.uv/bin/uv)
UV := $(or $(BOOTSTRAP),uv)

.PHONY: run test install lock lint test-long test-kills test-browser test-slurm calibrate bench

# make run CONFIG=config/smollm2.yaml
run: install
	$(BIN)snakemake --cores $(CORES) $(if $(CONFIG),--configfile $(CONFIG))

test: install
	$(BIN)pytest -n 2 --dist loadfile

test-long: install
	$(BIN)pytest -n 2 --dist loadfile -m long

test-kills: install
	$(BIN)pytest -m kills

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
	$(BIN)python benchmarks/interval_coverage.py
	$(BIN)python benchmarks/calibrate.py

install: .venv/installed

lock: | $(BOOTSTRAP)
	$(UV) pip compile pyproject.toml --quiet --extra dev --universal --upgrade \
		--python-version $$(cat .python-version) --no-annotate --no-header --output-file requirements.lock

.venv/installed: requirements.lock pyproject.toml .venv/pyvenv.cfg | $(BOOTSTRAP)
	$(UV) pip install --python .venv --quiet --compile-bytecode --requirement requirements.lock --editable .
	touch $@

# uv takes the Python that .python-version names, and downloads it if the machine has none.
.venv/pyvenv.cfg: .python-version | $(BOOTSTRAP)
	$(UV) venv --quiet --clear .venv

# From another folder, since pyenv would refuse to run any Python here but that one.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv
