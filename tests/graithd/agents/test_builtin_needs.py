"""Which of the person's logins the built-in agent gets in a sandbox."""

import pytest

from graithd.agents.adapter import LaunchContext
from graithd.agents.builtin import BuiltinAdapter
from protocol.config.schema import BuiltinConfig

AMBIENT = {"HF_TOKEN", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY"}


def context_in(home, env=None, config="", **fields):
    env = {"HOME": str(home)} | (env or {})
    return LaunchContext("", "", env, builtin=lambda: BuiltinConfig(model=config), **fields)


@pytest.mark.parametrize(
    ("fields", "passed"),
    [
        ({"config": "anthropic"}, set()),
        ({"config": "huggingface/x"}, {"HF_TOKEN"}),
        ({"config": "huggingface/x", "model": "github-copilot"}, {"GITHUB_TOKEN"}),
        ({"args": ["--model=amazon-bedrock/x"]}, {"AWS_SECRET_ACCESS_KEY"}),
    ],
)
def test_a_general_token_passes_only_for_the_model_in_use(tmp_path, fields, passed):
    assert (
        AMBIENT.intersection(BuiltinAdapter().home(context_in(tmp_path, **fields), None).variables) == passed
    )


def test_only_an_aws_sign_in_cannot_be_reached(tmp_path):
    unreachable = BuiltinAdapter().unreachable_login
    assert not unreachable(context_in(tmp_path))
    (saved := tmp_path / ".local/share/graith/agent/providers.json").parent.mkdir(parents=True)
    saved.write_text('{"model": "bedrock/x"}')
    assert "AWS sign-in" in unreachable(context_in(tmp_path, {"AWS_PROFILE": "work"})).reason
    assert not unreachable(context_in(tmp_path, {"AWS_ACCESS_KEY_ID": "id"}))
    assert not unreachable(context_in(tmp_path, model="ollama/x"))
    saved.write_text('{"model": "bedrock/x", "keys": {"bedrock": "key"}}')
    assert not unreachable(context_in(tmp_path))
