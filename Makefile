PYTHON ?= python3
BIN := .venv/bin
DEMO := --db .cache/demo.db --scope demo
# caldav brings urllib3-future, whose wheel overwrites urllib3, and schemathesis fails on that.
KEEP_URLLIB3 := URLLIB3_NO_OVERRIDE=1

.PHONY: setup demo test test-slow test-bounds lint format docs pins

setup: .venv/installed

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(KEEP_URLLIB3) $(BIN)/python -m pip install --quiet --no-binary urllib3-future --requirement requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

demo: setup
	$(BIN)/afterword import examples/chat.jsonl $(DEMO)
	$(BIN)/afterword remember "Prefers window seats" $(DEMO)
	$(BIN)/afterword recall "What can't my sister eat?" --limit 3 $(DEMO)
	$(BIN)/afterword recall "How did I get the heating back online?" --budget 150 --prompt $(DEMO)

test: SELECTION := not slow
test-slow: SELECTION := slow
test test-slow: setup
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m "$(SELECTION)" $(PYTEST_FLAGS)

test-bounds: setup
	$(BIN)/python scripts/check_bounds.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix --quiet --exit-zero .
	$(BIN)/ruff format .

docs: setup
	$(BIN)/python scripts/api_reference.py
	$(BIN)/python scripts/cli_reference.py

# Resolves the newest versions afresh, and writes only their names and numbers.
pins:
	$(PYTHON) -m venv --clear .cache/pins
	.cache/pins/bin/python -m pip install --quiet --upgrade pip
	$(KEEP_URLLIB3) .cache/pins/bin/python -m pip install --quiet --no-binary urllib3-future \
		--editable ".[all,caldav]" --group dev
	.cache/pins/bin/python -m pip freeze --exclude-editable > requirements-dev.txt
