# In an environment made from environment.yml, the tools are there already. Anywhere else,
# the first command builds .venv from the pinned versions in requirements.txt.
PYTHON ?= python3
ifdef RATCHET_CONDA
  PY := python
  READY :=
else
  PY := .venv/bin/python
  READY := .venv/.ready
endif

# Every variable on make's command line, but for make's own, is a parameter of the notebooks.
# Five of them may also come from the environment.
OWN := PYTHON PY READY WORK GGUF STAND_INS RESUME RATCHET_CONDA
TYPED := $(foreach name,$(.VARIABLES),$(if $(findstring command,$(origin $(name))),$(name)))
GIVEN := $(filter-out $(OWN),$(TYPED)) MODEL TASKS SEED FRESH RUN_CODE
$(foreach name,$(GIVEN),$(eval export RATCHET_GIVEN_$(name) := $$(value $(name))))

.DELETE_ON_ERROR:
.PHONY: help reports check-reports test lint lab docs bench bench-more pins

help: ## List these commands
	@awk -F':.*## ' '/^[a-z%-]+:.*## /{sub("%", "NAME", $$1); printf "  make %-14s %s\n", $$1, $$2}' Makefile

reports: $(READY) ## Build a report from every notebook. SHIP=1 replaces the shipped ones
	@$(PY) -m ratchet.build

report-%: $(READY) ## Build one. Any of its parameters can be set: LIMIT=8. FRESH=1 draws anew
	@$(PY) -m ratchet.build '$*'

check-reports: $(READY) ## Fail if the committed reports' figures are stale
	@$(PY) -m ratchet.build --check

# Each process keeps to one thread, and slow files are not left to the end, as xdist would leave them.
test: $(READY) ## Run every notebook, and the tests
	OMP_NUM_THREADS=1 $(PY) -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		--nbval-lax --nbval-current-env notebooks tests

lint: $(READY) ## Run ruff, mypy and import-linter
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(if $(READY),.venv/bin/)lint-imports

lab: $(READY) ## Open the explorer in JupyterLab
	$(PY) -m jupyterlab --notebook-dir=. notebooks/explore.ipynb

docs: $(READY) ## Write docs/reference.md again from the docstrings
	$(PY) docs/reference.py

bench: $(READY) build/torch/.ready ## Time the sampler beside its peers. WORK="8 64" picks rows. STAND_INS=1, RESUME=1
	$(PY) benchmarks/speed.py $(if $(WORK),--work $(WORK)) \
		$(if $(filter-out 0,$(STAND_INS)),--stand-ins) $(if $(filter-out 0,$(RESUME)),--resume)

bench-more: $(READY) ## Measure replay, requests, rate limits, the store, overhead, fields, readers, precision, coverage, the gate and the semantic key
	$(PY) benchmarks/readers.py
	$(PY) benchmarks/replay.py
	$(PY) benchmarks/serving.py
	$(PY) benchmarks/rate_limit.py
	$(PY) benchmarks/large_store.py
	$(PY) benchmarks/overhead.py
	$(PY) benchmarks/misleading_chances.py
	$(PY) benchmarks/many_fields.py
	$(PY) benchmarks/precision.py
	$(PY) benchmarks/coverage_study.py
	$(PY) benchmarks/shared_coverage.py
	$(PY) benchmarks/gate.py
	PYTHONPATH=notebooks $(PY) benchmarks/semantic_key.py

pins: $(READY) ## Write requirements.txt again from pyproject.toml
	$(PY) -m pip install --quiet uv
	$(PY) -m uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --no-header --quiet -o requirements.txt

.venv/.ready: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "make needs Python 3.11 to 3.14, since some pinned packages have no wheels for others: make PYTHON=python3.14")'
	$(PYTHON) -m venv --clear .venv
	$(PY) -m pip install --quiet -r requirements.txt
	$(PY) -m pip install --quiet --no-deps -e .
	@touch $@

# Kept out of the environment, where transformers would import it at every start.
build/torch/.ready: | $(READY)
	$(PY) -m pip install --quiet --upgrade --target build/torch torch==2.13.0
	@touch $@
