"""The facts about each agent CLI that are needed outside `graithd/agents`.

`python -m graithd.agents.export` writes this file from the adapters in `graithd/agents/clis`. Do not edit it.
"""

# fmt: off
# ruff: noqa: E501

# The default `[agents.NAME]` table of each CLI, in order of preference.
DEFAULTS = {
    'claude': {
        'command': 'claude',
        'args': ['--session-id', '{agent_session_id}'],
        'resume_args': ['--resume', '{agent_session_id}'],
        'fork_args': ['--resume', '{fork_source_agent_session_id}', '--fork-session', '--session-id', '{agent_session_id}'],
        'model_args': ['--model', '{model}'],
        'prompt_args': ['--', '{prompt}'],
    },
    'codex': {
        'command': 'codex',
        'resume_args': ['resume', '{agent_session_id}'],
        'fork_args': ['fork', '{fork_source_agent_session_id}'],
        'model_args': ['-m', '{model}'],
        'prompt_args': ['--', '{prompt}'],
    },
    'opencode': {
        'command': 'opencode',
        'resume_args': ['--session', '{agent_session_id}'],
        'model_args': ['-m', '{model}'],
        'prompt_args': ['--prompt={prompt}'],
    },
    'gemini': {
        'command': 'gemini',
        'args': ['--session-id', '{agent_session_id}'],
        'resume_args': ['--resume', '{agent_session_id}'],
        'model_args': ['-m', '{model}'],
        'prompt_args': ['--prompt-interactive={prompt}'],
    },
}

# The variables that show that an agent CLI ran a command.
COMMAND_MARKERS = (
    'CLAUDECODE',
    'CLAUDE_CODE_ENTRYPOINT',
    'CODEX_SANDBOX',
    'CODEX_THREAD_ID',
    'OPENCODE',
    'GEMINI_CLI',
)

# Other variables of a running CLI, which a new session must not inherit.
OTHER_MARKERS = (
    'CLAUDE_CODE_SESSION_ID',
    'CLAUDE_CODE_SSE_PORT',
    'CODEX_SANDBOX_NETWORK_DISABLED',
    'OPENCODE_PID',
    'GRAITH_USAGE',
    'GRAITH_OPENCODE',
)

# The folders that a CLI takes settings, hooks or programs from: (variable, default, subpath, writable).
PROTECTED_FOLDERS = (
    ('CLAUDE_CONFIG_DIR', '.claude', '', ('projects', 'todos', 'debug')),
    ('CLAUDE_CONFIG_DIR', '', '.claude.json', ()),
    ('CODEX_HOME', '.codex', '', ('sessions', 'log')),
    ('XDG_CONFIG_HOME', '.config', 'opencode', ()),
    ('XDG_DATA_HOME', '.local/share', 'opencode', ('log',)),
    ('XDG_CACHE_HOME', '.cache', 'opencode', ()),
    ('GEMINI_CLI_HOME', '', '.gemini', ()),
)

# The files below the home that hold a CLI's login.
LOGIN_FILES = (
    '.claude/.credentials.json',
    '.codex/auth.json',
    '.local/share/opencode/auth.json',
    '.gemini/oauth_creds.json',
    '.gemini/gemini-credentials.json',
)
