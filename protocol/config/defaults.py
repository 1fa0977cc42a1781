"""The agents that ship with graith. A user's `[agents.NAME]` replaces these key by key."""

from protocol.config.schema import Agent

SHELL = "shell"
BUILTIN = "builtin"  # As a command, it stands for `gr agent`.

# In the order in which they are tried as the default agent.
AGENTS = {
    "claude": Agent(
        command="claude",
        args=["--session-id", "{agent_session_id}"],
        resume_args=["--resume", "{agent_session_id}"],
        fork_args=[
            *("--resume", "{fork_source_agent_session_id}"),
            *("--fork-session", "--session-id", "{agent_session_id}"),
        ],
        model_args=["--model", "{model}"],
        prompt_args=["--", "{prompt}"],
    ),
    "codex": Agent(
        command="codex",
        resume_args=["resume", "{agent_session_id}"],
        fork_args=["fork", "{fork_source_agent_session_id}"],
        model_args=["-m", "{model}"],
        prompt_args=["--", "{prompt}"],
    ),
    "opencode": Agent(
        command="opencode",
        resume_args=["--session", "{agent_session_id}"],
        model_args=["-m", "{model}"],
        prompt_args=["--prompt={prompt}"],
    ),
    "gemini": Agent(
        command="gemini",
        args=["--session-id", "{agent_session_id}"],
        resume_args=["--resume", "{agent_session_id}"],
        model_args=["-m", "{model}"],
        prompt_args=["--prompt-interactive={prompt}"],
    ),
    "cursor": Agent(command="agent", resume_args=["resume"]),
    "agy": Agent(command="agy", resume_args=["--conversation", "{agent_session_id}"]),
    BUILTIN: Agent(command=BUILTIN, model_args=["--model", "{model}"], prompt_args=["--", "{prompt}"]),
    SHELL: Agent(command="$SHELL"),
}
