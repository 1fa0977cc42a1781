"""Tests graith with the lowest version that it allows of each dependency.

`make test-lowest` installs those versions, and runs this module there. Its arguments go to pytest.
"""

# ruff: noqa: E501

import importlib
import os
import sys

from tests.packaging.requirements import CHECKOUT

# Each test, with the dependencies that it exercises. Every dependency must be here.
TESTS = {
    "gr/agent/test_acp.py::test_a_turn_is_shown_and_can_be_loaded_again": "agent-client-protocol",
    "gr/agent/test_code_intelligence.py::test_it_finds_its_way_about_code_as_it_is_on_disk": "pygls",
    "gr/agent/test_documents.py::test_pdfs_and_spreadsheets_are_read_in_parts": "pypdf python-calamine",
    "gr/agent/test_extensions.py::test_pages_are_read_as_people_publish_them": "pyyaml",
    "gr/agent/test_mcp_client.py::test_tools_and_resources_work_over_each_transport_beside_servers_that_fail": "mcp anyio",
    "gr/agent/test_models.py::test_it_fixes_a_failing_test_through_a_rate_limit_an_error_a_cut_and_an_overflow": "pydantic-ai-slim genai-prices",
    "gr/agent/test_permissions.py::test_a_line_is_allowed_only_if_each_command_is": "tree-sitter tree-sitter-bash",
    "gr/agent/test_prompt.py::test_it_streams_takes_typing_ahead_and_is_interrupted": "prompt-toolkit markdown-it-py",
    "gr/agent/test_tools.py::test_grep_takes_globs_and_patterns_as_models_write_them": "regex",
    "gr/agent/test_tools.py::test_only_public_addresses_are_fetched_also_after_a_redirect": "httpx2 markdownify beautifulsoup4",
    "gr/commands/test_config.py::test_set_keeps_comments_line_ends_and_the_link": "tomlkit",
    "gr/commands/test_config.py::test_show_and_diff_hide_secrets": "tomli-w",
    "gr/test_mcp.py::test_every_tool": "pydantic",
    "gr/tui/test_dashboard.py::test_wide_dashboard_has_the_load_the_messages_and_a_coloured_preview": "textual rich psutil",
    "graithd/flows/messages/test_nats.py::test_tls_and_credentials": "nats-py",
    "graithd/flows/test_schedules.py::test_ticks_are_local_and_come_once_across_clock_changes": "cronsim",
    "graithd/sandbox/test_backends.py::test_it_keeps_an_agent_to_its_own_work_and_its_grants": "nono-py",
    "graithd/terminal/test_screens.py::test_pyte_agrees_with_ghostty_on_what_its_own_parser_gets_wrong": "pyte wcwidth pyghostty cffi",
    "test_story.py": "click msgspec uvloop aiosqlite ptyprocess",
}  # fmt: skip


def import_every_module():
    for package in "protocol", "graithd", "gr":
        for path in sorted((CHECKOUT / package).rglob("*.py")):
            parts = path.relative_to(CHECKOUT).with_suffix("").parts
            importlib.import_module(".".join(parts).removesuffix(".__init__"))


if __name__ == "__main__":
    import_every_module()
    tests = [f"tests/{test}" for test in TESTS]
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "-m", "", *sys.argv[1:], *tests])
