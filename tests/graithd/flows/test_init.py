import asyncio
import fnmatch
import json
import tomllib
from pathlib import Path

import pytest

from graithd.flows.init.proposal import propose
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError

PLACEHOLDER = 'echo "Error: no test specified" && exit 1'
PYTEST = ".venv/bin/python -m pytest"


def package(test=None, **fields):
    return json.dumps({"scripts": {"test": test} if test else {}} | fields)


def commit_files(world, files):
    for name, text in files.items():
        (world.repo / name).parent.mkdir(parents=True, exist_ok=True)
        (world.repo / name).write_text(text)
    world.git("add", "--all")
    world.git("commit", "-m", "Add a project")


def proposed(world):
    proposal = asyncio.run(propose(GitRunner(world.env), Repository(str(world.repo), f"{world.repo}/.git")))
    return tomllib.loads(proposal.files[0].text), proposal.files[1].text, proposal.notes


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        (
            {
                "pyproject.toml": '[project.optional-dependencies]\ndev = ["pytest"]',
                "uv.lock": "",
                "test_a.py": "",
            },
            "uv sync --locked --extra dev",
            "uv run --no-sync python -m pytest",
        ),
        (
            {"pyproject.toml": '[tool.poetry.group.qa.dependencies]\npytest = "*"', "tests/test_a.py": ""},
            "poetry install --no-interaction --with qa",
            PYTEST,
        ),
        ({"setup.py": "", "a_test.py": ""}, "-e .\n.venv/bin/python -m pip install --quiet pytest\n", PYTEST),
        ({"requirements.txt": "flask", "docs/requirements.txt": ""}, "--quiet -r requirements.txt\n", None),
        ({"package.json": package(PLACEHOLDER), "package-lock.json": ""}, "npm ci", None),
        ({"package.json": package("echo a && jest")}, "--no-package-lock", "CI=true npm run test"),
        (
            {"package.json": package("jest", packageManager="yarn@4.1.0"), "yarn.lock": ""},
            "yarn install --immutable",
            "CI=true yarn run test",
        ),
        (
            {"package.json": "{}", "pnpm-lock.yaml": "", "pnpm-workspace.yaml": ""}
            | {"apps/a b/package.json": package("vitest"), "apps/c/package.json": package(PLACEHOLDER)},
            "pnpm install --frozen-lockfile",
            "(cd './apps/a b' && CI=true pnpm run test)",
        ),
        (
            {"package.json": "{}", "bun.lock": "", "a.test.ts": ""},
            "bun install --frozen-lockfile",
            "bun test",
        ),
        (
            {"Cargo.toml": "", "Cargo.lock": "", "cli/Cargo.toml": "", "api/go.mod": "", "api/a.go": ""},
            "cargo fetch --locked\n(cd ./api && go mod download)\n",
            "cargo test --workspace --locked\n(cd ./api && go test ./...)\n",
        ),
    ],
)
def test_commands_suit_the_project(world, files, setup, check):
    commit_files(world, files)
    project, _, notes = proposed(world)
    assert project["setup"].endswith(setup) and project.get("check") == check
    assert any("has no tests" in note for note in notes) == (check is None)


def test_only_committed_manifests_and_ignored_settings_count(world):
    (world.repo / "package.json").write_text("{")
    with pytest.raises(GraithError, match="no Python, Node, Rust or Go project"):
        proposed(world)
    commit_files(world, {".gitignore": ".env*\nnode_modules/\n", "web/index.js": "", "api/app.py": ""})
    with pytest.raises(GraithError, match=r"package\.json cannot be read"):
        proposed(world)
    ignored = ".env", ".env.production", "web/.env.local", "node_modules/a/.env", "api/.env/pyvenv.cfg"
    commit_files(world, {"package.json": package("jest")} | dict.fromkeys(ignored, ""))
    (world.repo / "yarn.lock").touch()
    project, includes, notes = proposed(world)
    assert (includes.splitlines()[1:], notes) == (["/.env", "/web/.env.local"], [])
    paths = ["package.json", "a/b/package.json", "a/.npmrc", "package-lock.json", "web/index.js"]
    assert [p for p in paths if any(fnmatch.fnmatch(p, each) for each in project["setup_inputs"])] == paths[
        :-1
    ]

    commit_files(world, {"package.json": package(scripts={"postinstall": "prisma generate"})})
    assert proposed(world)[0]["setup_inputs"] == ["*"]


def test_only_a_yes_at_a_terminal_trusts_and_no_file_is_replaced(world):
    commit_files(world, {"go.mod": "", "a.go": ""})
    project, includes = Path(world.repo, ".graith.toml"), Path(world.repo, ".worktreeinclude")
    for args, answer, trusted in ((), "n", None), (("--yes",), "", False), ((), "y", True):
        project.unlink(missing_ok=True)
        terminal = world.terminal("init", *args)
        if answer:
            terminal.shows("let its commands run?")
            assert not project.exists()
            terminal.type(f"{answer}\r")
        terminal.shows({None: "Nothing was", False: "gr trust`.", True: "It is trusted"}[trusted])
        assert (world.json("trust", "--show")["trusted"] if project.exists() else None) == trusted

    world.gr("trust", "--revoke")
    project.unlink()
    includes.write_text("mine\n")
    assert 'check = "go test ./..."' in world.gr("init") and not world.json("trust", "--show")["trusted"]
    project.write_text('\ncheck = "CI=true\xa0false"')
    assert "line 2 of ~/app/.graith.toml has a no-break space" in world.refused("trust")["message"]
    project.write_text("")
    assert world.json("init")["written"] == []
    assert (project.read_text(), includes.read_text()) == ("", "mine\n")
