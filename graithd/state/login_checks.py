"""Asks a vendor whose a refresh token is, by having the vendor's own CLI renew it in an empty home.

The token comes from a sandbox, and is all that does. The program, its variables and its folder are out of
every sandbox's reach, so whatever the CLI saves there is the vendor's answer.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import signal
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from graithd.agents import renewals
from graithd.agents.adapter import LaunchContext, RenewalCommand, TokenFormat, object_at, read_json
from graithd.agents.catalog import ADAPTERS
from graithd.agents.programs import run_agent_program
from graithd.agents.renewals import JsonObject
from graithd.process_groups import signal_group
from graithd.sandbox.system_paths import allowed_variables
from graithd.sandbox.untrusted_folder import UntrustedFolder
from graithd.state.environment import Environments
from graithd.state.file_copy import FileCopy
from graithd.state.registry import Registry
from graithd.state.sandbox_reach import SandboxReach
from graithd.state.settings import Settings
from graithd.workspaces.workspace import remove_tree

CHECK_TIMEOUT = 60.0
POLL_INTERVAL = 0.05
_NO_TOKEN = "expired"
_VERSION_MANAGERS = "ASDF_*", "MISE_*", "VOLTA_HOME"


class VendorAnswer(NamedTuple):
    """The tokens that a vendor has given for a refresh token, and the account that it says they are of."""

    tokens: JsonObject
    account: JsonObject


class LoginChecker:
    def __init__(self, settings: Settings, registry: Registry, environments: Environments) -> None:
        self._settings = settings
        self._registry = registry
        self._environments = environments

    async def renew(self, session_id: str, copy: FileCopy, tokens: JsonObject) -> VendorAnswer | None:
        """Spend the refresh token in `tokens`. Return None if it is refused, or if the vendor is silent."""
        form, check = copy.file.tokens, copy.file.check
        assert form and check
        digest = hashlib.sha256(tokens[form.refresh].encode()).hexdigest()[:16]
        home = Path(copy.home_path).with_name("login-checks") / digest

        def saved() -> JsonObject:
            return object_at(read_json(home / copy.name), *check.keys)

        def answer() -> VendorAnswer | None:
            record = read_json(home / check.account.name) if check.account else None
            account = renewals.account_of(new := saved(), form, check, record)
            is_renewed = renewals.has_tokens(new, form) and new[form.access] != _NO_TOKEN
            return VendorAnswer(new, account) if is_renewed and account else None

        # If an earlier try was cut short, it may have spent the token, and then only it has the next one.
        seed = tokens | {form.refresh: saved().get(form.refresh) or tokens[form.refresh]}
        context, command = self._launch(session_id, check.adapter, home)
        remove_tree(home.parent)
        home.mkdir(0o700, parents=True)
        for name, content in (command.files | {copy.name: _expired_login(seed, form, check.keys)}).items():
            UntrustedFolder(home).write(name, content)
        await _run(context, command, lambda: bool(answer()) or renewals.is_spent(saved(), form))
        if result := answer():
            shutil.rmtree(home.parent, ignore_errors=True)
        return result

    def _launch(self, session_id: str, adapter_name: str, home: Path) -> tuple[LaunchContext, RenewalCommand]:
        adapter, record = ADAPTERS[adapter_name], self._registry.records[session_id]
        agent = self._settings.config.agents.get(record.agent)
        users = self._environments.variables(session_id) | (agent.env if agent else {})
        command = adapter.renewal_command(LaunchContext(str(home), str(home), users))
        reach = SandboxReach(self._registry.records.values())
        path = os.pathsep.join(filterfalse(reach.can_change, users.get("PATH", os.defpath).split(os.pathsep)))
        # The agent's own command comes last, since it can be a wrapper that takes other arguments.
        names = adapter.defaults.command, *([os.path.expanduser(agent.command)] if agent else [])
        found = filter(None, (shutil.which(name, path=path) for name in names))
        if not (program := next(filterfalse(reach.can_change, found), None)):
            raise FileNotFoundError(f"PATH has no {names[0]} that is out of every sandbox's reach")
        inherited = allowed_variables(users, _VERSION_MANAGERS)
        env = {name: value for name, value in inherited.items() if not name.startswith("GRAITH_")}
        env |= command.variables | {"PATH": path}
        env |= {name: str(home / folder) for name, folder in adapter.home_variables.items()}
        return LaunchContext(str(home), str(home), env, program), command


def _expired_login(tokens: JsonObject, form: TokenFormat, keys: tuple[str, ...]) -> bytes:
    login = tokens | {form.access: _NO_TOKEN} | ({form.expires: 1} if form.expires else {})
    for key in reversed(keys):
        login = {key: login}
    return json.dumps(login | ({form.renewed_at: renewals.now()} if form.renewed_at else {})).encode()


async def _run(context: LaunchContext, command: RenewalCommand, is_settled: Callable[[], bool]) -> None:
    """Run the CLI until it gives its last reply or, if it gives none, until its files settle the question."""
    output = asyncio.subprocess.PIPE if command.last_reply else asyncio.subprocess.DEVNULL
    with contextlib.suppress(TimeoutError):
        async with (
            asyncio.timeout(CHECK_TIMEOUT),
            run_agent_program(context, *command.args, stdout=output) as process,
        ):
            assert process.stdin
            if command.input is None:
                process.stdin.close()
            else:
                process.stdin.write(command.input)
            if process.stdout:
                while (line := await process.stdout.readline()) and command.last_reply not in line:
                    pass
                return
            while process.returncode is None and not is_settled():
                await asyncio.sleep(POLL_INTERVAL)
            if process.returncode is None:
                signal_group(process.pid, signal.SIGKILL)
