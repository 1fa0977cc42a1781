"""Whole tasks over each wire format, with the faults that providers have."""

import base64
import sys
import threading

import pytest

from gr.agent.models.choice import choose_model, default_model
from protocol.config.providers import ALIASES, PROVIDERS
from protocol.config.schema import BuiltinConfig, ProviderSettings
from protocol.errors import GraithError
from tests.gr.agent.conftest import bash, edit, read
from tests.support import models as wires
from tests.support.models import AtLimit, Call, Cut, Fail, Say, Think, TooLong

WIRES = {
    "anthropic/claude-sonnet-4-6": wires.Anthropic,
    "openai-responses/gpt-5.5": wires.Responses,
    "openai/gpt-5.5": wires.Chat,
    "gemini/gemini-3.5-flash": wires.Gemini,
    "azure/gpt-5.5": wires.Chat,
    "bedrock/global.anthropic.claude-sonnet-4-6": wires.Bedrock,
    "custom/anything": wires.Chat,
}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(40))
AT_ONCE = {"Retry-After": "0"}

# These tests share a worker, so that only one has to import the vendors' SDKs.
vendors = pytest.mark.xdist_group("vendors")


@vendors
@pytest.mark.parametrize("model", WIRES)
def test_it_fixes_a_failing_test_through_a_rate_limit_an_error_a_cut_and_an_overflow(agent, models, model):
    agent.use_vendors()
    agent.write("calc.py", "def add(a, b):\n    return a - b\n")
    agent.write("check.py", "from calc import add\nassert add(1, 2) == 3, 'wrong sum'\nprint('passed')\n")
    agent.write("shot.png", PNG)
    check = bash(f"{sys.executable} -B -S check.py")
    models.play(Fail(429, "Slow down.", "rate_limit_error", AT_ONCE), check)
    models.play(
        Fail(500, "Oops.", "api_error", AT_ONCE), [Say("Looking."), read("calc.py"), read("shot.png")]
    )
    models.play(Cut("Half a thou"), edit("calc.py", "a - b", "a + b"), TooLong(), check, Say("Fixed."))

    flags = "-m", model, "--permission-mode", "acceptEdits", "--allowed-tools", f"Bash({sys.executable} *)"
    *events, result = agent.events(*flags, prompt="Fix the sum")

    assert (result["error"], result["status"], result["result"]) == (None, "complete", "Fixed."), str(result)
    assert (agent.repo / "calc.py").read_text() == "def add(a, b):\n    return a + b\n"
    assert [event["attempt"] for event in events if event["type"] == "retry"] == [1, 1, 1]
    assert {turn.wire for turn in models.turns} == {WIRES[model]}
    assert f"{model.partition('/')[0].partition('-')[0]}-key" in str(models.turns[0].headers)
    assert "wrong sum" in models.turns[2].texts("result")[0]
    assert base64.b64encode(PNG).decode()[:12] in models.turns[4].body
    assert "Half a thou" not in models.turns[6].body
    [summarised], last = models.side_requests, models.turns[-1]
    assert "wrong sum" in summarised.body
    assert "Side reply" in last.body and "Fix the sum" in last.body and "wrong sum" not in last.body
    assert "passed" in last.texts("result")[-1]
    assert result["usage"]["outputTokens"] >= 600
    assert result["costUsd"] is None if model.startswith("custom") else result["costUsd"] > 0


@vendors
def test_reasoning_goes_back_signed_after_a_resume_and_the_prefix_is_cached(agent, models):
    agent.use_vendors()
    models.play([Think("Let me see.", "c2lnbmVk"), read("README")], Say("Seen."))
    agent.ask("-m", "claude-sonnet-4-6", "--effort", "high")
    agent.ask("--continue", "--permission-mode", "plan")

    first, second, third = (turn.json for turn in models.turns)
    assert {"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk"} in third["messages"][1][
        "content"
    ]
    assert third["output_config"] == {"effort": "high"}
    assert "cache_control" in first and "cache_control" in first["tools"][-1]
    assert (first["system"], first["tools"]) == (third["system"], third["tools"])
    assert str(second["messages"][:2]) == str(third["messages"][:2])


def test_presets_with_a_dialect_of_their_own_send_only_their_own_key(agent, models):
    agent.world.env |= {"OPENAI_API_KEY": "openai-key", "MINE": "my-key"}
    for name in {each.dialect: name for name, each in PROVIDERS.items() if each.api == "chat"}.values():
        variable = "" if PROVIDERS[name].local else 'api_key_env = "MINE"'
        agent.configure(f'[builtin.providers.{name}]\nbase_url = "{models.url}/v1"\n{variable}')
        models.play([Think("Hm.", ""), read("README")], Say(name))
        assert agent.ask("-m", f"{name}/some/model")["result"] == name
        assert models.turns[-1].headers["authorization"] == f"Bearer {'my-key' if variable else 'none'}"


def test_it_waits_as_long_as_the_server_asks_and_retries_a_stall(agent, models):
    agent.configure('stall_timeout = "1s"')
    models.play(
        Fail(429, headers={"retry-after-ms": "300"}), Cut("Stuck", over := threading.Event()), Say("Done.")
    )
    *events, result = agent.events()
    over.set()

    limited, stalled = (event for event in events if event["type"] == "retry")
    assert limited["delayMs"] == 300 and models.turns[1].at - models.turns[0].at >= 0.3
    assert "sent nothing" in stalled["error"]
    # The count includes an estimate for the stalled request.
    assert result["result"] == "Done." and result["usage"]["inputTokens"] > 2000


def test_halves_of_a_surrogate_pair_are_joined(agent, models):
    models.play([Say("\ud83d"), Say("\ude00")])
    assert agent.events("--effort", "low")[-1]["result"] == "😀"
    assert models.turns[0].json["reasoning_effort"] == "low"


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([Fail(401, "Bad key.")], "auth"),
        ([Fail(429, "You exceeded your current quota.", "insufficient_quota")], "quota"),
        ([Fail(400)], "model_refused"),
        ([Fail(404)], "no_model"),
        ([Fail(503, headers=AT_ONCE)] * 3, "model_unavailable"),
        ([TooLong()], "context_exhausted"),
        ([AtLimit("And so")], "output_limit"),
        ([Say("")], "no_answer"),
        ([read("README")] * 8, "stuck"),
    ],
)
def test_a_failure_is_named_and_not_retried_in_vain(agent, models, steps, code):
    agent.configure("max_retries = 2")
    models.play(*steps)
    result = agent.ask(status="failed")
    assert (result["error"]["code"], result["result"]) == (code, "And so" * (code == "output_limit"))
    assert len(models.turns) == len(steps)


def test_a_malformed_call_goes_back_to_the_model(agent):
    bad = (
        Call("Read", '{"file_path": "REA'),
        Call("Reed", {}),
        Call("Read", {"path": "x"}),
        Call("Read", "[]"),
    )
    cut, unknown, misnamed, no_object, nul, lenient = agent.results(
        [*bad, read("a\0b"), read("README", limit="1", offset=None)]
    )
    assert "arguments of Read are invalid" in cut and "file_path" in cut
    assert "did you mean Read?" in unknown
    assert "unknown field `path`" in misnamed
    assert "Expected `object`" in no_object
    assert "null" in nul
    assert lenient == "1\ttext"


def test_overrides_correct_a_models_limits_and_price(agent, models):
    limits = '[builtin.models."custom/test"]\nmax_output_tokens = 77\nimages = false\n'
    agent.configure(f"{limits}[prices.test]\ninput = 2\noutput = 10")
    agent.write("shot.png", PNG)
    result = agent.ask(prompt="See @shot.png")
    assert result["costUsd"] == 0.003
    assert "takes no images" in result["notices"][0]
    assert 77 in models.turns[0].json.values() and "image_url" not in models.turns[0].body


@pytest.mark.parametrize(
    ("spec", "env", "chosen", "url", "api"),
    [
        (
            "",
            {"GITHUB_TOKEN": "x", "GROQ_API_KEY": "x"},
            "groq/openai/gpt-oss-120b",
            "https://api.groq",
            "chat",
        ),
        ("gpt-4o", {"OPENAI_API_KEY": "x"}, "openai/gpt-4o", "https://api.openai.com/v1", "responses"),
        ("openai/x", {"OPENAI_BASE_URL": "http://box/v1/"}, "openai/x", "http://box/v1", "chat"),
        ("ollama/qwen3:8b", {"OLLAMA_HOST": "0.0.0.0"}, "ollama/qwen3:8b", "http://0.0.0.0:11434/v1", "chat"),
        ("llama.cpp", {}, "llamacpp/default", "http://localhost:8080/v1", "chat"),
        ("google/x", {"GOOGLE_API_KEY": "x"}, "gemini/x", "https://generativelanguage", "gemini"),
        ("work/a/b", {}, "work/a/b", "http://work", "anthropic"),
    ],
)
def test_a_name_leads_to_an_address(own_environment, spec, env, chosen, url, api):
    own_environment.update(env)
    settings = BuiltinConfig(providers={"work": ProviderSettings("http://work", api="anthropic")})
    choice = choose_model(spec or default_model(settings), settings)
    assert (str(choice), choice.provider.api) == (chosen, api)
    assert choice.provider.base_url.startswith(url)


def test_a_model_that_cannot_be_used_says_what_is_missing(own_environment):
    for spec, message in {
        "": "no model is set up",
        "anthropic/x": "set ANTHROPIC_API_KEY",
        "custom/x": "set CUSTOM_BASE_URL",
        "antropic/x": "did you mean anthropic?",
        "ollama": "use ollama/NAME",
        "mystery": "provider/model",
    }.items():
        with pytest.raises(GraithError) as raised:
            choose_model(spec, BuiltinConfig())
        assert message in str(raised.value)
    assert set(ALIASES.values()) <= PROVIDERS.keys()
