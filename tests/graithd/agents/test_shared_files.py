"""What passes between the user's login and settings files and each sandbox's copies of them."""

import asyncio
import json
import os
import random
import time

import pytest

from graithd.agents.adapter import LaunchContext, object_at
from graithd.agents.catalog import ADAPTERS
from graithd.agents.renewals import account_of
from graithd.state.login_checks import VendorAnswer
from graithd.state.shared_files import SharedFiles
from tests.graithd.agents.real_clis.sign_in import jwt

FILES = {"claude": ".credentials.json", "codex": "auth.json", "opencode": "auth.json"}
DUE, FRESH = 1000, int(time.time() + 86400) * 1000


def login(agent, refresh, account="ann", expires=DUE):
    access = f"header.{jwt(account, 0, serial=refresh).split('.')[1]}.signature"
    claude = {"accessToken": refresh and f"for-{refresh}", "refreshToken": refresh, "expiresAt": expires}
    codex = {"id_token": access, "access_token": access, "refresh_token": refresh, "account_id": account}
    return {
        "claude": {"claudeAiOauth": claude | {"subscriptionType": "max"}},
        "codex": {"OPENAI_API_KEY": None, "tokens": codex},
        "opencode": {"openai": {"type": "oauth", "access": access, "refresh": refresh, "expires": expires}},
    }[agent]


def account_record(account):
    return {"oauthAccount": {"accountUuid": account, "organizationUuid": f"org-{account}"}}


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def read(path):
    return json.loads(path.read_text()) if path.exists() else None


class Machine:
    """A user's login, and the sandboxes `a` and `b`, which have been launched with it.

    The vendor answers a refresh token with its name and a `+`. One that begins with `bob` is Bob's.
    """

    def __init__(self, root, agent, expires=DUE):
        self.root, self.agent, self.events, self.asked, self.is_online = root, agent, [], [], True
        write(root / "home/.claude.json", account_record("ann"))
        context = LaunchContext("/tree", "/tree", {"HOME": str(root / "home")})
        self.copies = ADAPTERS[agent].home(context, None).copies
        name = next(name for name in self.copies if name.endswith(f"/{FILES[agent]}"))
        self.users, self.a, self.b = (
            root / self.copies[name].source,
            *(root / x / "home" / name for x in "ab"),
        )
        write(self.users, login(agent, "first", expires=expires))
        self.start_daemon()
        for session in "ab":
            (root / session / "home").mkdir(parents=True)
            self.launch(session)

    def start_daemon(self):
        self.files = SharedFiles(self.root, "ab", lambda *event: self.events.append(event[:2]), self.vendor)

    async def vendor(self, session, copy, tokens):
        form, check = copy.file.tokens, copy.file.check
        self.asked.append(token := tokens[form.refresh])
        await asyncio.sleep(0)
        account = "bob" if token.startswith("bob") else "ann"
        new = object_at(login(self.agent, f"{token}+", account), *check.keys)
        return (
            VendorAnswer(new, account_of(new, form, check, account_record(account)))
            if self.is_online
            else None
        )

    def launch(self, session):
        self.files.share(session, self.root / session / "home", self.copies)

    def synchronize(self):
        async def settle():
            self.files.synchronize()
            while checks := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.gather(*checks)

        asyncio.run(settle())

    def settled(self):
        self.synchronize()
        return [*map(read, (self.users, self.a, self.b))]


@pytest.mark.parametrize("agent", FILES)
def test_a_renewal_on_either_side_reaches_everyone(tmp_path, agent):
    machine = Machine(tmp_path, agent)
    for number, side in enumerate([machine.a, machine.users, machine.b]):
        write(side, login(agent, f"renewed-{number}"))
        machine.start_daemon()  # It was down meanwhile.
        checked = "" if side == machine.users else "+"
        assert machine.settled() == [login(agent, f"renewed-{number}{checked}")] * 3
    assert machine.events == [("a", "login"), ("b", "login")]


@pytest.mark.parametrize("agent", FILES)
def test_the_users_login_and_logout_win_over_a_renewal(tmp_path, agent):
    machine = Machine(tmp_path, agent)
    write(machine.a, login(agent, "renewed"))
    write(machine.users, login(agent, "other", "bob"))
    assert machine.settled() == [login(agent, "other", "bob")] * 3
    write(machine.a, login(agent, "renewed", "bob"))
    machine.users.unlink()
    assert machine.settled() == [None] * 3
    write(machine.a, login(agent, "own"))
    assert machine.settled() == [None, login(agent, "own"), None]
    machine.files.stop_sharing("a")
    machine.launch("a")
    assert machine.settled() == [None, login(agent, "own"), None]


@pytest.mark.parametrize("agent", FILES)
def test_a_session_that_ends_leaves_its_renewal_and_keeps_no_login(tmp_path, agent):
    machine = Machine(tmp_path, agent)
    write(machine.a, login(agent, "renewed"))
    asyncio.run(machine.files.forget("a"))
    assert machine.settled() == [login(agent, "renewed+"), None, login(agent, "renewed+")]
    assert not (tmp_path / "a/copies.json").exists()


@pytest.mark.parametrize("agent", FILES)
def test_only_tokens_reach_the_users_file(tmp_path, agent):
    machine = Machine(tmp_path, agent)
    added = {"OPENAI_API_KEY": "sk", "other": {"type": "wellknown", "access": "a", "refresh": "r"}}
    changed = {"subscriptionType": "x", "account_id": "x", "enterpriseUrl": "x", "type": "api"}
    renewed = login(agent, "renewed")
    write(machine.a, {key: value and value | changed for key, value in renewed.items()} | added)
    assert machine.settled()[::2] == [login(agent, "renewed+")] * 2


@pytest.mark.parametrize("agent", FILES)
def test_another_accounts_token_stays_in_its_sandbox_whatever_the_file_claims(tmp_path, agent):
    machine, first = Machine(tmp_path, agent), login(agent, "first")
    write(machine.a, login(agent, "bobs", "ann"))
    for _ in range(2):
        users, own, other = machine.settled()
        assert (users, other, machine.asked) == (first, first, ["bobs"]) and '"bobs+"' in json.dumps(own)
        machine.start_daemon()


def test_a_token_that_the_vendor_has_not_confirmed_waits_for_another_try(tmp_path):
    machine = Machine(tmp_path, "codex")
    machine.is_online = False
    write(machine.a, login("codex", "renewed"))
    for _ in range(2):
        assert machine.settled() == [login("codex", name) for name in ("first", "renewed", "first")]
    assert machine.asked == ["renewed"]
    machine.is_online = True
    asyncio.run(machine.files.forget("a"))
    assert read(machine.users) == login("codex", "renewed+")


def test_a_login_that_the_user_makes_during_a_check_stands(tmp_path):
    async def overlap():
        machine.files.synchronize()
        write(machine.users, login("codex", "again"))
        await machine.files.forget("a")

    machine = Machine(tmp_path, "codex")
    write(machine.a, login("codex", "renewed"))
    asyncio.run(overlap())
    assert (machine.asked, read(machine.users)) == (["renewed"], login("codex", "again"))


def test_an_mcp_servers_tokens_come_back_only_when_the_users_are_due_and_if_they_last_longer(tmp_path):
    def server(refresh, expires):
        return {"mcpOAuth": {"docs": login("claude", refresh, expires=expires)["claudeAiOauth"]}}

    machine = Machine(tmp_path, "claude")
    write(machine.users, server("first", FRESH))
    machine.settled()
    write(machine.a, server("early", FRESH + 1))
    write(machine.b, server("", 0))
    assert machine.settled()[0] == server("first", FRESH)
    write(machine.users, server("second", DUE))
    machine.settled()
    write(machine.a, server("stale", 0))
    assert machine.settled()[0] == server("second", DUE)


def test_the_user_is_logged_in_again_after_losing_a_race(tmp_path):
    machine = Machine(tmp_path, "claude")
    write(machine.users, login("claude", "", expires=0))
    assert machine.settled()[1:] == [login("claude", "first")] * 2
    write(machine.a, login("claude", "renewed"))
    assert machine.settled() == [login("claude", "renewed+")] * 3


def test_a_login_and_an_mcp_servers_are_renewed_apart(tmp_path):
    def both(own, servers, expires=DUE):
        return login("claude", own) | {
            "mcpOAuth": {"docs": login("claude", servers, expires=expires)["claudeAiOauth"]}
        }

    machine = Machine(tmp_path, "claude")
    write(machine.users, both("first", "first"))
    machine.settled()
    write(machine.a, both("second", "first"))
    write(machine.b, both("first", "second", FRESH))
    assert machine.settled() == [both("second+", "second", FRESH)] * 3


def test_a_spoilt_copy_misleads_nobody_and_holds_nobody_up(tmp_path):
    machine, elsewhere = Machine(tmp_path, "codex"), tmp_path / "elsewhere/auth.json"
    write(elsewhere, login("codex", "elsewhere"))
    spoilers = [
        lambda path: path.symlink_to(elsewhere),
        os.mkfifo,
        lambda path: path.write_text(json.dumps(login("codex", "huge")) + " " * (5 << 20)),
        lambda path: path.write_text('{"tokens":' * 100_000),
        lambda path: write(path, login("codex", "two\nlines")),
        lambda path: (path.parent.rmdir(), path.parent.symlink_to(elsewhere.parent)),
    ]
    for number, spoil in enumerate(spoilers):
        before = read(machine.users)
        machine.a.unlink()
        spoil(machine.a)
        machine.synchronize()
        assert read(machine.users) == before
        write(machine.b, login("codex", f"renewed-{number}"))
        assert machine.settled()[0] == login("codex", f"renewed-{number}+")
    assert read(elsewhere) == login("codex", "elsewhere")


def test_no_copy_changes_the_shape_of_the_users_file(tmp_path):
    def shape(value):
        return {key: shape(each) for key, each in value.items()} if isinstance(value, dict) else type(value)

    machine, chance = Machine(tmp_path, "claude"), random.Random(1)
    values = [None, True, 7, -1, float("nan"), "", "token", "é", [], {"refreshToken": "token"}]
    for number in range(200):
        tokens = login("claude", f"renewed-{number}")["claudeAiOauth"]
        tokens[chance.choice([*tokens, "more"])] = chance.choice(values)
        write(machine.a, {"claudeAiOauth": chance.choice([tokens, tokens, tokens, *values])})
        assert shape(machine.settled()[0]) == shape(login("claude", "first"))
    assert machine.events


def test_a_running_daemon_spreads_a_lock_until_the_new_tokens_are_everywhere(tmp_path):
    async def until(condition):
        async with asyncio.timeout(20):
            while not condition():
                await asyncio.sleep(0.005)

    async def renew():
        running = asyncio.create_task(machine.files.run())
        await asyncio.sleep(0)
        for holder, *others in [machine.a, machine.users, machine.b], [machine.users, machine.a, machine.b]:
            own, *locks = (path.with_name(".oauth_refresh.lock") for path in (holder, *others))
            own.mkdir()
            await until(lambda locks=locks: all(map(os.path.isdir, locks)))
            write(holder, login("claude", holder.parent.name))
            own.rmdir()
            await until(lambda locks=locks: not any(map(os.path.isdir, locks)))
            checked = "" if holder == machine.users else "+"
            assert [*map(read, others)] == [login("claude", holder.parent.name + checked)] * 2
        running.cancel()

    machine = Machine(tmp_path, "claude")
    asyncio.run(renew())


def test_settings_follow_the_users_and_never_go_back(tmp_path):
    machine = Machine(tmp_path, "claude")
    users, own = (path.with_name("settings.json") for path in (machine.users, machine.a))
    write(own, {"model": "small", "hooks": {}})
    write(users, {"theme": "dark"})
    machine.settled()
    assert (read(users), read(own)) == ({"theme": "dark"}, {"model": "small", "hooks": {}, "theme": "dark"})
    machine.launch("a")
    assert read(own) == {"theme": "dark"}
