"""Which program checks a sandbox's refresh token, and what happens when a check is cut short."""

import asyncio
import sys
from types import SimpleNamespace as Stub

import pytest

from graithd.agents.adapter import LaunchContext
from graithd.agents.catalog import ADAPTERS
from graithd.state.file_copy import FileCopy
from graithd.state.login_checks import LoginChecker

# This renews any token by adding a `+`, and names the account only once the file `online` is beside it.
CLAUDE = f"""#!{sys.executable} -S
import json, os, pathlib
folder = pathlib.Path(os.environ["CLAUDE_CONFIG_DIR"])
token = json.loads((folder / ".credentials.json").read_text())["claudeAiOauth"]["refreshToken"]
tokens = dict(accessToken="new", refreshToken=token + "+", variables=[*os.environ])
(folder / ".credentials.json").write_text(json.dumps(dict(claudeAiOauth=tokens)))
if pathlib.Path(__file__).with_name("online").exists():
    account = dict(accountUuid="ann", organizationUuid="org")
    (folder / ".claude.json").write_text(json.dumps(dict(oauthAccount=account)))
"""


def renew(root, *path):
    for folder in "bin", "tree/bin":
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "claude").write_text(CLAUDE)
        (root / folder / "claude").chmod(0o755)
    env = {"HOME": str(root), "PATH": ":".join(str(root / folder) for folder in path)}
    env |= {"ANTHROPIC_API_KEY": "key", "GRAITH_TOKEN": "token", "https_proxy": "proxy"}
    record = Stub(agent="claude", workspace=Stub(path=str(root / "tree")), sandbox=Stub(write=[]))
    settings, registry = Stub(config=Stub(agents={})), Stub(records={"a": record})
    checker = LoginChecker(settings, registry, Stub(variables=lambda _: env))
    name = "claude/.credentials.json"
    file = ADAPTERS["claude"].home(LaunchContext("/tree", "/tree", env), None).copies[name]
    copy = FileCopy(str(root / "a/home"), name, file)
    return asyncio.run(checker.renew("a", copy, {"accessToken": "old", "refreshToken": "token"}))


def test_no_program_that_a_sandbox_can_write_is_run(tmp_path):
    with pytest.raises(FileNotFoundError, match="out of every sandbox's reach"):
        renew(tmp_path, "tree/bin")


def test_a_check_goes_on_from_the_token_that_an_unfinished_one_got(tmp_path):
    assert renew(tmp_path, "tree/bin", "bin") is None
    (tmp_path / "bin/online").touch()
    tokens, account = renew(tmp_path, "tree/bin", "bin")
    assert (tokens["refreshToken"], account["accountUuid"]) == ("token++", "ann")
    assert {"ANTHROPIC_API_KEY", "GRAITH_TOKEN", "https_proxy"} & {*tokens["variables"]} == {"https_proxy"}
    assert not [*(tmp_path / "a").iterdir()]
