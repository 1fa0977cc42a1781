import json
import os
from unittest import mock

import pytest

import gr.agent.extensions.catalog
import gr.agent.tools.catalog  # noqa: F401  Rules and named agents go by what the tool classes declare.
from tests.support import warm
from tests.support.models import Call, Models

# The SDKs take seconds to import, so each run is a fork of a process that has them.
_IMPORTED = (
    *("gr.agent.frontends.headless", "gr.agent.models.sdk.connection", "genai_prices.data"),
    *("pydantic_ai.models.openai", "openai.resources", "httpcore2", "regex", "markdownify"),
    *("gr.agent.extensions.catalog", "gr.agent.frontends.repl.app", "gr.agent.frontends.repl.markdown"),
    *("gr.agent.frontends.acp.server", "protocol.process_trees", "yaml"),
)
_OTHER_VENDORS = tuple(f"pydantic_ai.models.{name}" for name in ("anthropic", "google", "bedrock"))


class Builtin:
    """Runs `gr agent` in a world whose only provider is the scripted model server."""

    def __init__(self, world, models):
        self.world, self.models, self.repo = world, models, world.repo
        self.home = world.paths.data / "agent"
        self.imported = _IMPORTED
        world.env |= {"CUSTOM_BASE_URL": f"{models.url}/v1", "CUSTOM_API_KEY": "custom-key"}
        self.configure()

    def use_vendors(self):
        url, self.imported = self.models.url, _IMPORTED + _OTHER_VENDORS
        self.world.env |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "anthropic-key",
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "openai-key",
            "GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "gemini-key",
            "AZURE_OPENAI_ENDPOINT": url,
            "AZURE_API_KEY": "azure-key",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
            "AWS_ACCESS_KEY_ID": "bedrock-key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def configure(self, text="", model="custom/test", before=""):
        self.world.configure(f'{before}\n[builtin]\nmodel = "{model}"\n{text}')

    def write(self, name, content):
        path = self.repo / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *args, cwd=None, input=""):
        result = warm.run(["agent", *map(str, args)], cwd or self.repo, self.world.env, input, self.imported)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def ask(self, *args, prompt="Go", status="complete", **options):
        """Run one headless turn, check its status, and return its JSON result."""
        result = self.run("-p", prompt, "--output", "json", *args, **options)
        envelope = json.loads(result.stdout)
        assert (envelope["status"], result.returncode == 0) == (status, status == "complete"), result.stdout
        return envelope

    def events(self, *args, prompt="Go"):
        return [
            *map(json.loads, self.run("-p", prompt, "--output", "stream-json", *args).stdout.splitlines())
        ]

    def results(self, *steps, flags=("--allowed-tools", "*")):
        """Have the model make these calls, and return what it is told of each."""
        self.models.play(*steps)
        self.ask(*flags)
        return self.models.turns[-1].texts("result")

    def terminal(self, *args, **options):
        terminal = self.world.terminal("agent", *args, imported=self.imported, **options)
        terminal.shows("/help lists the commands")
        return terminal

    def transcript(self, id):
        return self.home / "conversations" / f"{id}.jsonl"


def call(tool, **arguments):
    return Call(tool, arguments)


def bash(command, **arguments):
    return call("Bash", command=command, **arguments)


def edit(path, old, new, **arguments):
    return call("Edit", file_path=str(path), old_string=old, new_string=new, **arguments)


def read(path, **arguments):
    return call("Read", file_path=str(path), **arguments)


def write(path, content="new\n"):
    return call("Write", file_path=str(path), content=content)


@pytest.fixture
def models():
    yield (server := Models())
    server.close()


@pytest.fixture
def agent(world, models):
    return Builtin(world, models)


@pytest.fixture
def own_environment(tmp_path):
    """Give code that is tested in this process a HOME of its own and a cleared environment."""
    (tmp_path / "home").mkdir()
    with mock.patch.dict(os.environ, {"HOME": str(tmp_path / "home"), "PATH": "/usr/bin:/bin"}, clear=True):
        yield os.environ
