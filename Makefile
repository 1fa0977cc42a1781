PYTHON ?= python3
BIN := .venv/bin
# One more than the cores, since tests also wait.
JOBS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
AGENTS ?= claude codex opencode gemini

# Or each of pytest's workers would compile all that it imports, in each suite.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-tmux agents test-agents lint format bench picture

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

# uv takes a fraction of pip's time, but does not read pip's config, which may name the only index in reach.
.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile uv \
		&& $(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]' \
		|| $(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch .venv/installed $@

run: .venv/installed
	@if $(BIN)/gr info first >/dev/null 2>&1; then $(BIN)/gr attach first; else $(BIN)/gr new first; fi

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup

test-tmux: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) -m tmux

agents:
	$(PYTHON) -m tests.agents.clis $(AGENTS)

test-agents: .venv/installed-dev
	$(BIN)/python -m tests.agents $(AGENTS) -- --numprocesses $(JOBS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

picture: .venv/installed-dev
	$(BIN)/python -m tests.agents.picture
