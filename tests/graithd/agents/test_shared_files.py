"""What passes between the user's login and settings files and each sandbox's copies of them."""

import asyncio
import json
import os
import random
import time

import pytest

from graithd.agents.adapter import LaunchContext
from graithd.agents.catalog import ADAPTERS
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


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def read(path):
    return json.loads(path.read_text()) if path.exists() else None


class Machine:
    """A user's login, and the sandboxes `a` and `b`, which have been launched with it."""

    def __init__(self, root, agent, expires=DUE):
        self.root, self.events = root, []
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
        self.files = SharedFiles(self.root, "ab", lambda *event: self.events.append(event[:2]))

    def launch(self, session):
        self.files.share(session, self.root / session / "home", self.copies)

    def settled(self):
        self.files.synchronize()
        return [*map(read, (self.users, self.a, self.b))]


@pytest.mark.parametrize("agent", FILES)
def test_a_renewal_on_either_side_reaches_everyone(tmp_path, agent):
    machine = Machine(tmp_path, agent)
    for number, side in enumerate([machine.a, machine.users, machine.b]):
        write(side, login(agent, f"renewed-{number}"))
        machine.start_daemon()  # It was down meanwhile.
        assert machine.settled() == [login(agent, f"renewed-{number}")] * 3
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
    machine.files.forget("a")
    assert machine.settled() == [login(agent, "renewed"), None, login(agent, "renewed")]
    assert not (tmp_path / "a/copies.json").exists()


@pytest.mark.parametrize("agent", FILES)
def test_only_tokens_reach_the_users_file(tmp_path, agent):
    machine = Machine(tmp_path, agent)
    added = {"OPENAI_API_KEY": "sk", "other": {"type": "wellknown", "access": "a", "refresh": "r"}}
    changed = {"subscriptionType": "x", "account_id": "x", "enterpriseUrl": "x", "type": "api"}
    renewed = login(agent, "renewed")
    write(machine.a, {key: value and value | changed for key, value in renewed.items()} | added)
    assert machine.settled()[::2] == [renewed] * 2


@pytest.mark.parametrize("agent", FILES)
def test_another_account_stays_in_its_sandbox(tmp_path, agent):
    machine = Machine(tmp_path, agent)
    write(tmp_path / "home/.claude.json", {"oauthAccount": {"accountUuid": "ann"}})
    write(machine.a.with_name(".claude.json"), {"oauthAccount": {"accountUuid": "bob"}})
    write(machine.a, login(agent, "other", "bob"))
    machine.b.unlink()
    assert machine.settled() == [login(agent, "first"), login(agent, "other", "bob"), None]


@pytest.mark.parametrize("refused", ["users", "b"])
def test_opaque_tokens_that_come_early_wait_until_the_old_ones_are_refused(tmp_path, refused):
    machine, first = Machine(tmp_path, "claude", FRESH), login("claude", "first", expires=FRESH)
    write(machine.a, login("claude", "early"))
    machine.files.stop_sharing("a")
    assert machine.settled() == [first, login("claude", "early"), first]
    write(getattr(machine, refused), login("claude", "", expires=0))
    assert machine.settled()[::2] == [login("claude", "early")] * 2


def test_the_user_is_logged_in_again_after_losing_a_race(tmp_path):
    machine = Machine(tmp_path, "claude")
    write(machine.users, login("claude", "", expires=0))
    assert machine.settled()[1:] == [login("claude", "first")] * 2
    write(machine.a, login("claude", "renewed"))
    assert machine.settled() == [login("claude", "renewed")] * 3


def test_a_login_and_an_mcp_servers_are_renewed_apart(tmp_path):
    def both(own, servers):
        return login("claude", own) | {"mcpOAuth": {"docs": login("claude", servers)["claudeAiOauth"]}}

    machine = Machine(tmp_path, "claude")
    write(machine.users, both("first", "first"))
    machine.settled()
    write(machine.a, both("second", "first"))
    write(machine.users, both("first", "second"))
    assert machine.settled() == [both("second", "second")] * 3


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
        machine.files.synchronize()
        assert read(machine.users) == before
        write(machine.b, login("codex", f"renewed-{number}"))
        assert machine.settled()[0] == login("codex", f"renewed-{number}")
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
            write(holder, renewed := login("claude", holder.parent.name))
            own.rmdir()
            await until(lambda locks=locks: not any(map(os.path.isdir, locks)))
            assert [*map(read, others)] == [renewed] * 2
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
