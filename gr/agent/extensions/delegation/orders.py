"""What a worker is and may do. It comes as a post, whose sender the daemon vouches for; a prompt has none."""

import os

import msgspec

from gr.agent.extensions.delegation import daemon
from gr.agent.options import Options
from gr.agent.tools.sessions import WORKER_NAME
from protocol.config.schema import Budget, Duration, Effort, PermissionMode, ShellSandbox
from protocol.errors import GraithError
from protocol.messages.messaging import HUMAN, Publish, ReadPosts
from protocol.messages.sessions import GetSession

TOPIC = "graith-workers"
VERSION = 1

_BRIEFING = """\
Another agent has given you this task, and others may be doing its other parts, so change only what it needs.
Leave your changes in this worktree: they are taken from there, committed or not.
That agent sees only your last answer. Say there what you changed, what you ran, and what is left."""


class Order(msgspec.Struct, kw_only=True):
    version: int
    persona: str
    mode: PermissionMode
    allowed: list[str]
    denied: list[str]
    shell_sandbox: ShellSandbox
    budget: Budget
    effort: Effort
    plugins: list[str]
    folder: str  # Within the worktree, since rules name paths from the working folder.
    bare: bool
    instructions: bool
    unattended: bool


async def give(worker: str, order: Order) -> None:
    body = msgspec.json.encode(order, enc_hook=float).decode()
    await daemon.ask(Publish(TOPIC, body, thread_id=worker))


def obey(options: Options) -> None:
    """Changes the options of a session's agent, if that session is a worker."""
    name = os.environ.get("GRAITH_SESSION_NAME", "")
    if not (WORKER_NAME.fullmatch(name) and (order := _order_for(name))):
        return
    settings = options.settings
    settings.permission_mode = options.permission_mode = order.mode
    settings.allowed_tools, settings.add_dirs = order.allowed, []
    settings.disallowed_tools += order.denied
    settings.shell_sandbox, settings.budget = order.shell_sandbox, order.budget
    settings.effort, settings.plugins = order.effort, order.plugins
    settings.append_system_prompt = f"{settings.append_system_prompt}\n\n{_BRIEFING}".strip()
    options.persona, options.bare, options.instructions = order.persona, order.bare, order.instructions
    options.worker, options.unattended = True, order.unattended and options.resume is None
    options.until_done, options.check = False, ""
    if (folder := options.folder / order.folder).is_dir():
        options.folder = folder


def _order_for(name: str) -> Order | None:
    with daemon.connect() as client:
        parent = client.request(GetSession(os.environ["GRAITH_SESSION_ID"])).parent_id or HUMAN
        posts = client.request(ReadPosts(stream=TOPIC, thread_id=name, acknowledged=True)).posts
    if not (body := next((post.body for post in posts if post.sender_id == parent), None)):
        return None
    try:
        order = msgspec.json.decode(body, type=Order, dec_hook=lambda _, seconds: Duration(seconds))
    except ValueError as error:
        raise GraithError("invalid", f"the order for {name} cannot be read ({error})") from None
    if order.version > VERSION:
        raise GraithError("newer", f"the order for {name} is from a newer graith", "upgrade this one")
    return order
