"""Three sandboxed sessions of a real CLI, and one run outside, share a login whose refresh token rotates."""

import contextlib
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.graithd.agents.real_clis import clis
from tests.graithd.agents.real_clis.conftest import CONFIG, TESTED
from tests.graithd.agents.real_clis.sign_in import LIFETIME, SignInService
from tests.support.box import SANDBOX, forbid_namespaces
from tests.support.waiting import until

pytestmark = [
    pytest.mark.agents,
    pytest.mark.timeout(600),
    pytest.mark.parametrize("agent", [name for name in TESTED if name != "gemini"]),
]

_COPIES = {
    "claude": "claude/.credentials.json",
    "codex": "codex/auth.json",
    "opencode": "data/opencode/auth.json",
}
_OUTSIDE = {"claude": ["-p"], "codex": ["exec"], "opencode": ["run"]}


@pytest.fixture
def models(models, world, agent):
    service = SignInService(world.root, opaque=agent == "claude")
    yield service
    service.close()


class Subscriber:
    """A person who uses a CLI with a subscription, and has no API key."""

    def __init__(self, world, service, agent):
        self._world, self._service, self._agent = world, service, agent
        clis.set_up(world, agent, service.url)
        world.env |= service.variables
        self.file = getattr(self, f"_set_up_{agent}")(world, service.url)
        self.file.parent.mkdir(parents=True, exist_ok=True)

    def _set_up_claude(self, world, url):
        del world.env["ANTHROPIC_AUTH_TOKEN"], world.env["ANTHROPIC_BASE_URL"]
        account = {"accountUuid": "ann", "organizationUuid": "org-ann", "emailAddress": "ann@example.com"}
        state = world.home / ".claude.json"
        state.write_text(json.dumps(json.loads(state.read_text()) | {"oauthAccount": account}))
        return world.home / ".claude/.credentials.json"

    def _set_up_codex(self, world, url):
        world.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{url}/oauth/token"
        config = world.home / ".codex/config.toml"
        text = config.read_text().replace('env_key = "SCRIPTED_KEY"', "requires_openai_auth = true")
        config.write_text(f"features.enable_request_compression = false\n{text}")
        return world.home / ".codex/auth.json"

    def _set_up_opencode(self, world, url):
        del world.env["OPENCODE_DISABLE_DEFAULT_PLUGINS"]
        world.env["OPENCODE_CONFIG_CONTENT"] = json.dumps({"model": "openai/gpt-5.5"})
        return world.home / "data/opencode/auth.json"

    def log_in(self, account, lifetime=LIFETIME):
        return self.save(self.file, self._service.log_in(account, lifetime), account, lifetime)

    def save(self, file, tokens, account, lifetime=LIFETIME):
        access, refresh = tokens["access_token"], tokens["refresh_token"]
        expires = int(time.time() + lifetime) * 1000
        claude = {"accessToken": access, "refreshToken": refresh, "expiresAt": expires}
        codex = {key: tokens[key] for key in ("id_token", "access_token", "refresh_token")}
        opencode = {"type": "oauth", "access": access, "refresh": refresh, "expires": expires}
        login = {
            "claude": {"claudeAiOauth": claude | {"scopes": ["user:inference", "user:profile"]}},
            "codex": {"tokens": codex | {"account_id": account}, "last_refresh": "2020-01-01T00:00:00Z"},
            "opencode": {"openai": opencode | {"accountId": account}},
        }
        file.write_text(json.dumps(login[self._agent]))
        return refresh

    def asks_outside(self, prompt):
        command = [self._agent, *_OUTSIDE[self._agent], prompt]
        options = {"cwd": self._world.repo, "env": self._world.env, "stdin": subprocess.DEVNULL}
        subprocess.run(command, timeout=120, **options)

    def accounts_that_asked(self, prompt):
        return {self._service.account_of(turn.headers) for turn in self._service.asked(prompt)[-1:]}


@pytest.mark.parametrize("level", ["full", "partial"])
def test_nobody_is_logged_out(world, models, start, agent, level):
    def ask(asker, prompt):
        if asker:
            world.run("type", asker.name, prompt, "--wait", "--timeout", 80)
        else:
            person.asks_outside(prompt)

    def users_token_is_unspent():
        until(lambda: models.owner_of(person.file.read_text()), 90)

    def ask_in_turn(asker, prompt):
        ask(asker, prompt)
        users_token_is_unspent()

    def everybody_asks(word, order, run=map, ask=ask_in_turn):
        """Have each CLI take a turn, and return the account under which each was answered."""
        prompts = [f"{word} {number}" for number in range(len(order))]
        list(run(ask, order, prompts))
        return [person.accounts_that_asked(prompt) for prompt in prompts]

    def time_passes():
        """Stand in for the hours after which a token expires, by issuing one that has expired already."""
        models.expire_access_tokens()
        token = person.log_in("ann", lifetime=-60)
        until(lambda: copies_with(token) == 3)

    def copies_with(text):
        copies, count = world.paths.sandboxes.glob(f"*/home/{_COPIES[agent]}"), 0
        for copy in copies:
            with contextlib.suppress(FileNotFoundError):
                count += text in copy.read_text()
        return count

    world.drop_privileges() if level == "full" else forbid_namespaces(world)
    world.configure(f'{SANDBOX}read_dirs = ["{world.root}/certificate.pem"]\n{CONFIG}')
    person = Subscriber(world, models, agent)
    person.log_in("ann")
    inside = [start(agent, name) for name in ("one", "two", "three")]
    assert {session["sandbox_level"] for session in inside} == {level}

    # A renewal in a session takes two rotations: its own, and the one by which the daemon checks it.
    time_passes()
    assert everybody_asks("heron", [*inside, None]) == [{"ann"}] * 4
    assert (models.rotations, models.refusals) == (2, 0)
    if level == "partial":
        return

    time_passes()
    assert everybody_asks("egret", [None, *inside]) == [{"ann"}] * 4
    assert (models.rotations, models.refusals) == (3, 0)

    # The CLIs that lose this race can lose their turn, but not their login.
    time_passes()
    models.delay = 1
    with ThreadPoolExecutor(4) as pool:
        print(everybody_asks("crane", [*inside, None], pool.map, ask), models.refusals)
    models.delay = 0
    users_token_is_unspent()
    assert everybody_asks("stork", [*inside, None]) == [{"ann"}] * 4

    # A session renews the token, and is gone at once, under a daemon that has just been restarted.
    time_passes()
    world.gr("daemon", "restart")
    ask(inside[0], "ibis")
    world.gr("delete", "one")
    world.gr("purge", "one")
    assert everybody_asks("swan", [None, inside[1]]) == [{"ann"}] * 2

    # Bob's refresh token, beside tokens that name Ann, goes no further than the session that has it.
    copy = world.paths.sandboxes / inside[2]["id"] / "home" / _COPIES[agent]
    before, forged = person.file.read_text(), models.log_in("ann")
    forged["refresh_token"] = bobs = models.log_in("bob")["refresh_token"]
    person.save(copy, forged, "ann")
    until(lambda: bobs not in copy.read_text(), 90)
    assert (person.file.read_text(), models.owner_of(copy.read_text())) == (before, "bob")
    assert ("bob", "/api/claude_code/settings") not in models.fetched  # These could have hooks.
    assert not models.asked("login")

    person.file.unlink()
    until(lambda: not copies_with('"access'))
