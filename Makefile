# `make INSTALLER=` builds the environment with venv and pip even where conda is installed.
INSTALLER ?= $(shell command -v micromamba || command -v mamba || command -v conda)
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: study test quick lint env lab notebooks figure gpu

study: env
	@$(BIN)/easyfirst run first --brief
	@echo
	@echo "Next: open that report, or read the notebooks with: make lab"
	@echo "For your own images, see docs/your-data.md"

test: lint
	$(BIN)/pytest -n 2 --dist loadscope --no-loadscope-reorder --nbval notebooks tests

quick: lint
	$(BIN)/pytest -n 2 -m "not slow"

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/deptry lib

gpu: env
	$(BIN)/pytest -m cuda tests/test_cuda.py
	$(BIN)/python benchmarks/gpu.py

# It serves the whole checkout and renders Markdown, so that the links to the docs open.
LAB_SETTINGS := .venv/share/jupyter/lab/settings
lab: env
	@mkdir -p $(LAB_SETTINGS) && cp .jupyter/overrides.json $(LAB_SETTINGS)
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --ServerApp.root_dir=. \
	  --LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb $(LAB_OPTIONS)

# Rewrites the committed outputs, from an empty store. ONLY=notebooks/03_controls.ipynb picks one.
ONLY ?= notebooks/*.ipynb
notebooks: env
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && \
	PATH="$(CURDIR)/$(BIN):$$PATH" EASYFIRST_OUTPUTS="$$scratch" EASYFIRST_CACHE="$$scratch/cache" \
	jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False $(ONLY)

figure: env
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && \
	$(BIN)/easyfirst pool outputs/mitoses outputs/lidc-ct outputs/fracatlas --out "$$scratch" && \
	cp "$$scratch/forest.png" docs/studies.png

env: $(READY) $(BIN)/activate

# Conda's environments have no such script. This is the one that Python's venv would write.
$(BIN)/activate: | $(READY)
	@test -e $@ || $(BIN)/python -c \
	  "import sys, venv; own = venv.EnvBuilder(); own.setup_scripts(own.ensure_directories(sys.prefix))"

$(READY): environment.yml pyproject.toml
	@if [ -e $@ ] && [ environment.yml -nt $@ ] || [ ! -x $(BIN)/pip ]; then \
	  echo "Building the environment in .venv with $(or $(notdir $(INSTALLER)),venv)"; rm -rf .venv; \
	  $(if $(INSTALLER),PIP_QUIET=1 "$(INSTALLER)" env create --quiet --yes --prefix "$(CURDIR)/.venv" --file environment.yml,$(PYTHON) -m venv .venv); \
	fi
	@echo "Installing the libraries. The first time takes a few minutes."
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
