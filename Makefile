PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest

# The demo keeps its state and its Dagster runs inside the checkout, where git ignores them.
demo ui: export METADATA_ASSETS_HOME := $(CURDIR)/.demo
demo ui: export DAGSTER_HOME := $(CURDIR)/dagster_home

.PHONY: demo ui test test-fast test-lowest test-datahub lint bench soak docs facts constraints

demo: .venv/installed
	@$(BIN)/metadata-assets demo

ui: .venv/installed
	@$(BIN)/metadata-assets demo --ui

test: .venv/installed
	$(BIN)/pytest -n 3 --dist loadfile

test-fast: .venv/installed
	$(BIN)/pytest -q -n 2 -m "not slow"

test-lowest: $(LOWEST)/installed
	AIRFLOW_TEST_VERSION=3.2.0 $(LOWEST)/bin/pytest -n 2 --dist loadfile

test-datahub: .venv/installed
	@test -n "$$DATAHUB_TEST_GMS_URL" || { echo "Set DATAHUB_TEST_GMS_URL to a DataHub that may" \
		"be written to, and DATAHUB_TEST_GMS_TOKEN if it needs one." >&2; exit 2; }
	CI=true $(BIN)/pytest tests/services/gms/test_any_server.py tests/sinks/test_contract.py -k named

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed
	$(BIN)/python -m benchmarks $(if $(SIZE),--size $(SIZE))

soak: .venv/installed
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.workers
	$(BIN)/python -m benchmarks.follow

docs: .venv/installed
	$(BIN)/python -m scripts.reference

facts: .venv/installed
	$(BIN)/python -m scripts.model_facts

constraints:
	$(BIN)/uv pip compile -q --extra dev --extra postgres --extra celery --extra k8s --universal \
		--python-version 3.11 --no-header --no-annotate --upgrade pyproject.toml -o constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -c constraints.txt uv
	$(BIN)/uv pip install -q --compile-bytecode -p .venv -c constraints.txt -e '.[dev,postgres,celery]'
	@touch $@

# Each dependency at its lower bound. On a newer Python, at its first version that has a wheel.
$(LOWEST)/installed: .venv/installed
	$(BIN)/uv venv -q --clear -p $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile -q -p $(LOWEST) --resolution lowest-direct --only-binary :all: \
		--extra postgres --extra celery --extra k8s pyproject.toml -o $(LOWEST)/constraints.txt
	$(BIN)/uv pip install -q --compile-bytecode -p $(LOWEST) -c $(LOWEST)/constraints.txt \
		-e '.[dev,postgres,celery]'
	@touch $@
