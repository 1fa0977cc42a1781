PYTHON ?= python3
BIN := .venv/bin
# One more than the cores, since tests also wait.
JOBS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
AGENTS ?= claude codex opencode gemini
PREFIX ?= $(HOME)/.local
# A .deb or an .rpm is built with this Python, and runs on it.
SYSTEM_PYTHON ?= /usr/bin/python3
KERNEL_TESTS ?= launcher seccomp without_sockets network kernel
LOCK := requirements-dev.txt
LOWEST := .venv/lowest
TOOL_TESTS := tests/graithd/sandbox/tools

# Without cached bytecode, each of pytest's workers would compile all that it imports, in each suite.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install uninstall dist deb rpm formula apkbuild lock lint format bench picture
.PHONY: test test-sandbox test-tmux test-hosts test-repositories agents test-agents test-wheel test-install test-packages
.PHONY: test-lowest test-kernel test-tools

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python packaging/pip_install.py --editable
	touch $@

# uv takes a fraction of pip's time, but does not read pip's config, which may name the only index in reach.
# It also fails on musl. So pip is the fallback.
.venv/installed-dev: pyproject.toml $(LOCK)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint $(LOCK) uv \
		&& $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(LOCK) --editable '.[dev]' \
		|| $(BIN)/python packaging/pip_install.py --editable --extra dev --constraint $(LOCK)
	touch .venv/installed $@

# This keeps each locked version that pyproject.toml still allows. UPGRADE=all or UPGRADE="a b" takes newer ones.
# It does not depend on installed-dev, which cannot be made while the lock disagrees with pyproject.toml.
lock:
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet --no-compile uv; }
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make lock' --output-file $(LOCK) \
		$(if $(filter all,$(UPGRADE)),--upgrade,$(UPGRADE:%=--upgrade-package %))

run: .venv/installed
	@if $(BIN)/gr info first >/dev/null 2>&1; then $(BIN)/gr attach first; else $(BIN)/gr new first; fi

install:
	$(PYTHON) packaging/install.py --prefix "$(PREFIX)" $(EXTRAS:%=--extra %) $(if $(DESTDIR),--into "$(DESTDIR)$(PREFIX)")

uninstall:
	$(PYTHON) packaging/install.py --uninstall --prefix "$(PREFIX)" $(if $(DESTDIR),--into "$(DESTDIR)$(PREFIX)")

dist: .venv/installed-dev
	$(BIN)/uv build --quiet --python $(BIN)/python

deb rpm:
	$(SYSTEM_PYTHON) packaging/build.py $@ $(if $(MAINTAINER),--maintainer "$(MAINTAINER)")

formula apkbuild: dist
	$(PYTHON) packaging/build.py $@ $(if $(URL),--url "$(URL)") $(if $(HOMEPAGE),--homepage "$(HOMEPAGE)")

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup

test-sandbox: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) -rs tests/graithd/sandbox

# KERNEL is a folder that holds an unpacked Debian kernel package.
test-kernel: .venv/installed-dev
	$(BIN)/python -m tests.graithd.sandbox.qemu "$(KERNEL)" -v $(KERNEL_TESTS:%=tests/graithd/sandbox/test_%.py)

test-tmux: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) -m tmux tests/gr/attach/test_tmux.py tests/gr/test_completion.py

test-hosts: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) -m hosts

test-repositories: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) -m repositories tests/graithd tests/gr/agent

# The tests serve these wheels from a mirror on loopback, and install them in a sandbox.
.venv/tool-wheels: $(TOOL_TESTS)/requirements.txt .venv/installed-dev
	rm -rf $@ $@.new
	$(BIN)/python -m pip download --quiet --only-binary :all: --dest $@.new --requirement $<
	mv $@.new $@

test-tools: .venv/tool-wheels
	$(BIN)/pytest --numprocesses $(JOBS) -rs -m tools $(TOOL_TESTS)

agents:
	$(PYTHON) -m tests.graithd.agents.real_clis.clis $(AGENTS)

test-agents: .venv/installed-dev
	$(BIN)/python -m tests.graithd.agents.real_clis $(AGENTS) -- --numprocesses $(JOBS)

test-wheel: .venv/installed-dev
	$(BIN)/pytest -m install -k 'holds or uv-wheel' tests/packaging/test_install.py

test-install: .venv/installed-dev
	$(BIN)/pytest -m install

# pytest and its helpers are installed second, or they would be resolved to their oldest releases too.
test-lowest: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/python -m tests.packaging.requirements > $(LOWEST)/bounds.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --constraints $(LOWEST)/bounds.txt \
		--only-binary :all: --no-binary graith --no-binary nkeys --editable '.[bedrock,documents,nats]'
	grep -E '^(hypothesis|packaging|pytest|pytest-timeout|pytest-xdist|ty)==' $(LOCK) \
		| $(BIN)/uv pip install --quiet --python $(LOWEST) --requirements -
	$(LOWEST)/bin/python -m tests.packaging.lowest --numprocesses $(JOBS)

test-packages: .venv/installed-dev
	$(BIN)/pytest -m packages

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy packaging/*.py
	$(BIN)/lint-imports
	$(BIN)/python -m tests.import_cycles

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

picture: .venv/installed-dev
	$(BIN)/python -m tests.graithd.agents.real_clis.picture
