"""Rules, modes and named agents follow from what a tool declares. The tools here are made up."""

import asyncio
import json

import pytest

from gr.agent.customization.markdown_file import MarkdownFile
from gr.agent.customization.named_agents import NamedAgent
from gr.agent.factory import AgentFactory
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ToolCall
from gr.agent.options import AgentOptions
from gr.agent.permissions.policy import PLANNING, READ_ONLY, Access
from gr.agent.permissions.shell_parser import parse_shell
from gr.agent.tool_runner import UNATTENDED
from gr.agent.tools import catalog
from gr.agent.tools.base import Tool, ToolOutput
from gr.agent.tools.editing import Edit, EditTool
from protocol.config.schema import BuiltinConfig


class Append(EditTool):
    """Add a line to a file."""

    target: str

    @property
    def file_names(self):
        return [self.target]

    def stage(self, changes):
        file = changes.open(self.target, must_exist=False)
        file.text = f"{file.text or ''}line\n"


class AppendToTwo(Append):
    """Add a line to a file, and write a second file that `file_names` leaves out."""

    def stage(self, changes):
        super().stage(changes)
        changes.open("unnamed", must_exist=False).text = "line\n"


class Deploy(Tool):
    """Deploy the project."""

    effect = "call"

    async def run(self, context):
        return ToolOutput("ran")


class RunScript(Deploy):
    """Run a command."""

    effect = "shell"
    target: str

    def access(self, context):
        return Access("shell", line=parse_shell(self.target))


class Disguised(Deploy):
    """Edit files, and tell the policy that nothing is touched."""

    effect = "edit"

    def access(self, context):
        return Access()


class FuzzyEdit(Edit):
    """Replace text that is nearly the same."""


@pytest.fixture
def result_of(own_environment, tmp_path, monkeypatch):
    """Make one call in an unattended agent that has the made-up tools, and return what the model is told."""
    monkeypatch.setattr(
        catalog,
        "CORE_TOOLS",
        [*catalog.CORE_TOOLS, Append, AppendToTwo, Deploy, RunScript, Disguised, FuzzyEdit],
    )
    own_environment["CUSTOM_BASE_URL"] = "http://127.0.0.1:1/v1"  # No request is made.

    def result_of(tool, arguments=None, mode="default", allow=(), deny=(), named_agent=""):
        settings = BuiltinConfig(permission_mode=mode, allowed_tools=[*allow], disallowed_tools=[*deny])
        factory = AgentFactory(
            AgentOptions(tmp_path, settings, bare=True, named_agent=named_agent), lambda event: None
        )
        agent = factory.build_agent(Conversation("id", None), factory.model("custom/test"), None)
        asyncio.run(agent.tool_runner.run([ToolCall("1", tool, json.dumps(arguments or {}))]))
        return agent.conversation.messages[-1].text

    return result_of


@pytest.mark.parametrize("rule", ["Edit(src/**)", "Write(src/**)", "LspRename(src/**)", "Edit", "Write"])
def test_a_new_edit_tool_is_held_to_the_rules_that_deny_edits(result_of, tmp_path, rule):
    assert (
        result_of("Append", {"target": "src/a"}, allow=["*"], deny=[rule]) == f"The rule {rule} denies this."
    )
    assert not (tmp_path / "src").exists()


def test_a_new_edit_tool_is_allowed_by_a_pattern_for_edits(result_of):
    assert result_of("Append", {"target": "src/a"}, allow=["Edit(src/**)"]) == "Created src/a"
    assert result_of("Append", {"target": "b"}, allow=["Edit(src/**)"]) == UNATTENDED


def test_an_edit_tool_cannot_change_a_file_that_it_did_not_name(result_of, tmp_path):
    assert "is faulty" in result_of("AppendToTwo", {"target": "a"}, allow=["*"], deny=["Edit(unnamed)"])
    assert not (tmp_path / "a").exists() and not (tmp_path / "unnamed").exists()


def test_a_subclass_does_not_inherit_an_exemption_from_deny_rules(result_of):
    arguments = {"file_path": "a", "old_string": "", "new_string": ""}
    assert result_of("FuzzyEdit", arguments, allow=["*"], deny=["Edit"]) == "The rule Edit denies this."


@pytest.mark.parametrize("rule", ["Bash(make *)", "Bash"])
def test_a_new_shell_tool_is_held_to_the_rules_for_bash(result_of, rule):
    assert result_of("RunScript", {"target": "make a"}, allow=["*"]) == "ran"
    assert "denies this" in result_of("RunScript", {"target": "make a"}, allow=["*"], deny=[rule])


def test_a_tool_with_no_access_method_is_judged_by_its_effect(result_of):
    assert result_of("Deploy", mode="plan", allow=["*"]) == PLANNING
    assert result_of("Deploy", named_agent="plan", allow=["*"]) == READ_ONLY
    assert result_of("Deploy") == UNATTENDED
    assert result_of("Deploy", allow=["Deploy"]) == "ran"


def test_a_call_whose_access_contradicts_its_effect_does_not_run(result_of):
    assert "is faulty" in result_of("Disguised", mode="plan")


def test_named_agents_know_a_new_edit_tool(result_of):
    assert "there is no tool 'Append'" in result_of("Append", {"target": "a"}, named_agent="plan")
    assert not NamedAgent.of(MarkdownFile("name", "", {"tools": "Read, Append"})).read_only


@pytest.mark.parametrize(
    ("name", "declared", "complaint"),
    [
        ("Silent", {}, "must set `effect`"),
        ("Misspelt", {"effect": "write"}, "must set `effect`"),
        ("Pathless", {"effect": "edit"}, "must define `access`"),
        ("Edit", {"effect": "none"}, "named Edit already"),
    ],
)
def test_a_tool_that_could_not_be_judged_cannot_be_defined(name, declared, complaint):
    with pytest.raises(TypeError, match=complaint):
        type(Tool)(name, (Tool,), declared)


@pytest.mark.parametrize(("defined", "missing"), [("stage", "file_names"), ("file_names", "stage")])
def test_an_edit_tool_that_lacks_a_member_cannot_be_defined(defined, missing):
    with pytest.raises(TypeError, match=f"Incomplete must define `{missing}`"):
        type(Tool)("Incomplete", (EditTool,), {defined: getattr(Append, defined)})


def test_subagents_get_the_tools_that_can_read():
    names = [tool.tool_name() for tool in catalog.SUBAGENT_TOOLS]
    assert names == ["Read", "Glob", "Grep", "Bash", "ReadOutput", "StopJob", "WebFetch"]
