"""Builds an agent's command line, and chooses whether it begins, resumes or forks a conversation."""

import asyncio
import os
import uuid
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from graithd.agents.adapter import Adapter, Integration, LaunchContext, SandboxHome, SavedConversation
from graithd.agents.catalog import adapter_for
from graithd.agents.launch import LaunchMode, agent_arguments, is_shell
from graithd.agents.rules import rules_for
from graithd.sandbox.policy import SandboxPolicy
from graithd.sessions.unattended import check_unattended
from graithd.state.agent_records import AgentRecords
from graithd.state.agent_status.monitor import AgentTraits
from graithd.state.agent_table_needs import add_table_needs
from graithd.state.command_needs import CommandNeeds
from graithd.state.live_session import LiveSession
from graithd.state.records import Record
from graithd.state.sandbox_reach import SandboxReach, opens_repository
from graithd.state.services import Notify, Services
from graithd.state.session_context import SessionContext
from protocol.config.load import builtin_from_json
from protocol.config.schema import AgentConfig
from protocol.environment import WORKER_SPEC
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sandbox import SANDBOX_INSTRUCTION
from protocol.tool_calls import describe_call

INSTRUCTION = """\
You are running in a graith session. Other agents may be working beside you, each in a session of its own.
- `gr msg inbox` prints your new messages. They come from other agents unless marked as the person's.
- `gr msg send NAME "text"` writes to a session, or to `human`. Reply only if you have something to add.
{hosts}- `gr status "a few words"` shows the person what you are doing. Set it when your task changes.
If `gr` is something else in your shell, run {gr} in its place."""
_HOSTS = "- A session on another machine is HOST:NAME, and topics are shared with it. This machine is {}.\n"


class LaunchSpec(NamedTuple):
    """The command line and variables of one launch, and the conversation that it will have."""

    argv: list[str]
    env: dict[str, str]
    conversation: SavedConversation
    mode: LaunchMode


def instruction(session: SessionContext) -> str:
    """Return the text that tells an agent how to use graith from inside its session."""
    outbox = session.services.nats.outbox
    text = INSTRUCTION.format(gr=session.paths.bin / "gr", hosts=_HOSTS.format(outbox.host) if outbox else "")
    if not session.record.sandbox:
        return text
    return "\n".join([text, SANDBOX_INSTRUCTION, *session.sandbox.tools.mirror_advice])


def launch_context(record: Record, env: dict[str, str], program: str = "") -> LaunchContext:
    return LaunchContext(
        record.workspace.cwd, record.workspace.path, env, program, record.workspace.is_managed
    )


def with_agent_config(services: Services, record: Record, context: LaunchContext) -> LaunchContext:
    """Add to a context what an adapter needs to know of the session's model and its agent's config."""
    agent = services.settings.config.agents.get(record.agent)
    return replace(
        context,
        model=record.model or "",
        args=agent.args if agent else (),
        builtin=lambda: builtin_from_json(services.settings.for_builtin()).builtin,
    )


def sandbox_home(services: Services, record: Record, context: LaunchContext) -> SandboxHome:
    """Return what a sandboxed session's CLI needs. `context` has the person's variables.

    The result's `read` and `variables` include all that its links and its commands need.
    """
    agent, repo = services.settings.config.agents.get(record.agent), record.workspace.repo
    if not agent:
        return SandboxHome()
    home = SandboxHome()
    if adapter := adapter_for(record.agent, agent):
        home = adapter.home(with_agent_config(services, record, context), repo.path if repo else None)

    def is_closed(path: str) -> bool:
        return bool(services.protected_paths.exposed_by(path)) or opens_repository(path, record.workspace)

    needs = CommandNeeds(context.env, SandboxReach([record, *services.registry.records.values()]), is_closed)
    for path in [*home.links.values(), *home.read]:
        needs.add_linked(path)
    for source, commands in home.commands.items():
        needs.add_commands(source, commands)
    add_table_needs(needs, services.settings.path, agent, context.program)
    return replace(home, read=needs.paths, variables=[*home.variables, *needs.variables])


def traits_of(session: LiveSession) -> AgentTraits:
    """Return what the status monitor needs to know about the session's kind of agent."""
    record = session.record
    if not (agent := session.config.agents.get(record.agent)):
        return AgentTraits()
    adapter = adapter_for(record.agent, agent)

    def pending_call() -> tuple[str, str, str] | None:
        current = session.record
        context = launch_context(current, session.agent_variables())
        call = adapter and adapter.pending_call(context, current.conversation)
        return (call[0], *describe_call(*call)) if call else None

    rules = rules_for(agent, adapter.name if adapter else None)
    return AgentTraits(rules, adapter, is_shell(agent), pending_call)


async def saved_conversation(
    adapter: Adapter, record: Record, env: dict[str, str]
) -> SavedConversation | None:
    """Return a session's conversation if its agent CLI has saved enough to resume it, and otherwise None."""
    return await asyncio.to_thread(adapter.find, launch_context(record, env), record.conversation)


def sandboxed_launch_context(
    session: SessionContext, context: LaunchContext, agent: AgentConfig
) -> tuple[SandboxHome, SandboxPolicy, LaunchContext]:
    """Return what goes in a sandboxed agent's private home, its sandbox policy, and its launch context.

    `context` has the person's variables, and the context that is returned has the sandbox's.
    """
    record = session.record
    sandbox, adapter = session.sandbox, adapter_for(record.agent, agent)
    home = sandbox_home(session.services, record, context)
    env = sandbox.variables(context.env, [*home.variables, *agent.env]) | sandbox.private_home.variables(
        adapter
    )
    return home, sandbox.policy(env, context.program, home), replace(context, env=env, outside=context)


def seed_sandbox_home(session: LiveSession) -> None:
    """Create a new sandbox's private home folder, with the settings that its agent CLI needs.

    Call this before anything has run in the sandbox, which could leave symlinks there.
    """
    record = session.record
    agent = session.config.agents[record.agent]
    context = launch_context(record, session.variables() | agent.env)
    home = sandbox_home(session.services, record, context)
    session.sandbox.private_home.seed(adapter_for(record.agent, agent), home)


async def _refresh_sandbox_home(session: SessionContext, home: SandboxHome) -> None:
    """Bring the links, settings, logins and notes in a sandbox's private home up to date for a launch."""
    private_home = session.sandbox.private_home
    private_home.link_user_files(home)
    private_home.update_state(home)
    session.services.shared_files.share(session.id, private_home.path, home.copies)
    if home.notes or home.transcripts:
        records = AgentRecords(private_home.path)
        await asyncio.to_thread(
            records.lend, home.notes, home.transcripts, session.paths.data / "agent-notes"
        )


async def launch_spec(
    session: SessionContext, context: LaunchContext, prompt: str, notify: Notify
) -> LaunchSpec:
    """Build the command line and variables that start an agent, with graith's hooks and any sandbox.

    This also writes the files that they need, such as plugins and the links in a sandbox's home. It refuses
    an unattended session that has no full sandbox.
    """
    record = session.record
    agent, paths = session.config.agents[record.agent], session.paths
    mode: LaunchMode = "resume" if record.launch else "fork" if record.fork_source else "begin"
    conversation, added, own_folder = record.conversation, list[str](), session.output_folder
    adapter = adapter_for(record.agent, agent)
    context = with_agent_config(session.services, record, context)
    check_unattended(session.services, record)
    if record.sandbox:
        sandbox = session.sandbox
        home, policy, context = sandboxed_launch_context(session, context, agent)
        await _refresh_sandbox_home(session, home)
        context.env = sandbox.with_token_in_file(context.env)
        context.confine, added, own_folder = partial(sandbox.command, policy), home.args, sandbox.home
    env = context.env | ({WORKER_SPEC: record.order} if record.order else {})
    if adapter:
        text = instruction(session) if agent.instructions else ""
        integration = Integration(
            paths.integration_files,
            own_folder,
            paths.hook,
            paths.bin / "gr",
            text,
            session.services.settings.for_builtin,
        )
        injection = await adapter.inject(context, integration)
        if record.sandbox:
            session.sandbox.private_home.write(injection.files)
        if injection.warning:
            notify(Notice(injection.warning))
        mode, args, conversation = await _choose_conversation(adapter, record, context, notify)
        added, env = added + injection.args + args, env | injection.env
    values = {
        "agent_session_id": conversation.id,
        "fork_source_agent_session_id": record.fork_source.id if record.fork_source else "",
        "model": record.model or "",
        "prompt": prompt,
        "session_id": record.id,
        "session_name": record.name,
        "username": session.services.settings.username,
        "worktree_path": record.workspace.path,
    }
    return LaunchSpec(
        [
            *(context.confine(env) if context.confine else ()),
            context.program,
            *agent_arguments(record.agent, agent, mode, values, added, record.unattended),
        ],
        env,
        conversation,
        mode,
    )


async def _choose_conversation(
    adapter: Adapter, record: Record, context: LaunchContext, notify: Notify
) -> tuple[LaunchMode, list[str], SavedConversation]:
    """Choose whether an agent resumes its conversation, forks another, or begins a new one.

    Return that choice, the CLI's arguments for it, and the conversation. A fork may make its copy here.
    """
    if record.launch and (saved := await saved_conversation(adapter, record, context.env)):
        return "resume", adapter.resume(context, saved), saved
    new_id = str(uuid.uuid4())
    # Agents save a fork only at its first message, so until then a restart forks again.
    source = record.fork_source
    if source and (not source.transcript or os.path.exists(source.transcript)):
        try:
            args, new_id = await adapter.fork(context, source, new_id)
            if record.launch:
                notify(
                    Notice(f"{record.name} had no message yet, so it copies its source's conversation again")
                )
            return "fork", args, SavedConversation(new_id)
        except GraithError as error:
            notify(Notice(f"{error}, so {record.name} begins a new conversation"))
    elif record.launch:
        notify(Notice(f"{record.agent} has no saved conversation for {record.name}, so it begins a new one"))
    return "begin", adapter.begin(new_id), SavedConversation(new_id)
