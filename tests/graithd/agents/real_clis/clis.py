"""The real agent CLIs: installs pinned versions, and sets each up to use the scripted model API."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

INSTALLED = Path(__file__).parents[4] / ".agents"

# The npm package, and where its program is.
CLIS = {
    "claude": ("@anthropic-ai/claude-code@2.1.358", "@anthropic-ai/claude-code-linux-*/claude"),
    "codex": ("@openai/codex@0.177.3", "@openai/codex-linux-*/vendor/*/bin/codex"),
    "opencode": ("opencode-ai@1.19.5", "opencode-linux-*/bin/opencode"),
    "gemini": ("@google/gemini-cli@0.72.0", "@google/gemini-cli/bundle/gemini.js"),
}


def _prefix(name):
    return INSTALLED / CLIS[name][0].rpartition("/")[2]


def program(name):
    return min(_prefix(name).glob(f"node_modules/{CLIS[name][1]}"), key=lambda p: len(str(p)), default=None)


def install(name):
    if not program(name):
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", _prefix(name)]
        subprocess.run(["npm", "install", *options, CLIS[name][0]], check=True)


def set_up(world, name, url):
    """Configure a CLI as for a user who has already used it in the repository."""
    folder = world.root / "agents"
    if not folder.exists():
        folder.mkdir()
        (folder / "node").symlink_to(shutil.which("node"))
        world.env["PATH"] = f"{folder}:{world.env['PATH']}"
    (folder / name).symlink_to(program(name))
    files, variables = globals()[f"_{name}"](world, url)
    world.env |= variables
    for path, text in files.items():
        (world.home / path).parent.mkdir(exist_ok=True)
        (world.home / path).write_text(text)


def _claude(world, url):
    state = {"hasCompletedOnboarding": True, "projects": {str(world.repo): {"hasTrustDialogAccepted": True}}}
    off = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": "dummy"} | dict.fromkeys(off, "1")
    return {".claude.json": json.dumps(state)}, variables


def _codex(world, url):
    config = f"""
model = "gpt-5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"

[projects."{world.repo}"]
trust_level = "trusted"
"""
    return {".codex/config.toml": config}, {"SCRIPTED_KEY": "dummy"}


def _opencode(world, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
        "models": {"gpt-5": {}, "gpt-5-mini": {}},
    }
    config = {"provider": {"scripted": provider}, "model": "scripted/gpt-5", "permission": {"bash": "ask"}}
    off = "AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"
    variables = {f"OPENCODE_DISABLE_{what}": "1" for what in off} | {"npm_config_offline": "true"}
    return {}, variables | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}


def _gemini(world, url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-2.5-flash"},
    }
    files = {
        ".gemini/settings.json": json.dumps(settings),
        ".gemini/trustedFolders.json": json.dumps({str(world.paths.worktrees): "TRUST_FOLDER"}),
    }
    return files, {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": url}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        install(name)
