"""Uses a release until its HOME holds some of everything that it stores. Then the machine loses power."""

import json
import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from graithd.workspaces.workspace import remove_tree
from tests.golden.homes import work_in
from tests.gr.agent.conftest import bash, call
from tests.gr.agent.test_prompt import finishes
from tests.support.models import Say
from tests.support.waiting import until

CONFIG = """\
default_agent = "shell"
delete.retention = "36500d"
prices.test = {input = 1, output = 10}
agents.boxed = {command = "sh", sandbox = {enabled = true, backend = "nono"}}
agents.builtin.sandbox = {enabled = true, backend = "nono"}
agents.job = {command = "sh", args = ["-c", "echo Report; eval \\"$0\\""]}
"""
PROJECT = """\
setup = "true"
check = "test -f README && test ! -f broken"
teardown = "true"
timeout = "10m"
"""
COMMIT = "echo $NAME > $NAME.txt; git add $NAME.txt; git commit -qm $NAME"
# A staged version that differs from the file, and each other kind of change. No two sessions' conflict.
UNCOMMITTED = r"""
    echo staged >> $NAME.txt; git add $NAME.txt; echo unstaged >> $NAME.txt
    mkdir $NAME.d; printf 'a\r\nb\n\000\377' > "$NAME.d/é binary"; ln -s ../README $NAME.d/link
    echo true > $NAME.d/script; chmod 755 $NAME.d/script
    echo ignored > $NAME.log; chmod 600 $NAME.log
"""
REBASE = """
    git checkout -qb onto; echo theirs > README; git commit -qam Theirs; git checkout -q -
    echo ours > README; git commit -qam Ours; echo later > later.txt; git add .; git commit -qm Later
    ! git rebase onto; git branch -qD onto
    echo staged > staged.txt; git add staged.txt; echo untracked > untracked.txt
"""
SPARE = "echo stashed > README; git stash -q; git tag $NAME-tag"


class Scenario:
    def __init__(self, world, models):
        self.world, self.models = world, models
        self.trees, self.work = {}, {}

    def run(self):
        world = self.world
        world.config.write_text(CONFIG)
        remove_tree(world.repo / ".git/hooks")
        world.commit(world.repo, ".gitignore", "*.log\n")
        world.commit(world.repo, "unwanted")
        world.commit(world.repo, ".graith.toml", PROJECT)
        world.gr("trust")
        conversations = self._builtin_agent()
        self._deleted_sessions()
        self._live_sessions()
        self._messages()
        self._schedules()
        self.work |= {name: work_in(world, tree) for name, tree in self.trees.items()}
        world.crash_machine()
        hashed = [world.repo, world.repo / ".git", world.home / "notes", *self.trees.values()]
        return {"hashed": [*map(str, hashed)], "work": self.work, "conversations": conversations}

    def _start(self, name, script, *args):
        if "boxed" in args:
            # A clone has every branch. One with a commit in the second of its making would pass for its own.
            second = int(time.time())
            until(lambda: time.time() >= second + 1)
        self.trees[name] = Path(self.world.new(name, *args)["worktree_path"])
        self._do(name, script)

    def _do(self, name, script):
        """Have the session's shell run `script`, in its sandbox if it has one."""
        (file := self.trees[name] / "script.log").write_text(f"rm script.log; NAME={name}\n{script}\n")
        mark = os.urandom(2).hex()
        self.world.gr("type", name, f"sh -e {file.name}; echo {mark}-$?")
        self.world.shows(name, f"{mark}-0")

    def _delete(self, name):
        self.work[name] = work_in(self.world, self.trees.pop(name))
        return self.world.json("delete", name)["sessions"][0]

    def _deleted_sessions(self):
        everything = f"{COMMIT}\n{UNCOMMITTED}\nrm unwanted"
        self._start("deleted", everything)
        self._start("rebasing", REBASE)
        self._start("lost", everything)
        self._start("deleted-scratch", "echo notes > notes", "--no-repo")
        self._start("deleted-boxed", f"{SPARE}\n{everything}", "--agent", "boxed")
        self._start("lost-boxed", COMMIT, "--agent", "boxed")
        for name in "deleted", "rebasing", "deleted-scratch", "deleted-boxed":
            self._delete(name)
        for name in "lost", "lost-boxed":
            remove_tree(self.world.paths.trash / self._delete(name)["id"])

    def _live_sessions(self):
        world = self.world
        self._start("running", f"{COMMIT}\n{UNCOMMITTED}")
        world.gr("status", "running", "Half way", "--ttl", "36500d")
        self._do("running", "gr new stopped --background >/dev/null")
        self.trees["stopped"] = Path(world.info("stopped")["worktree_path"])
        self._do("stopped", COMMIT)
        world.gr("type", "stopped", "exit 3")
        world.gr("wait", "stopped", "--for", "stopped")
        self._start("boxed", f"{SPARE}\n{COMMIT}\n{UNCOMMITTED}", "--agent", "boxed")
        self._start("squashed", COMMIT)
        world.gr("merge", "squashed", "--squash")
        self._do("squashed", "echo more >> $NAME.txt; git commit -qam More")
        world.git("branch", "feature")
        self._start("borrowed", COMMIT, "--branch", "feature")
        self._start("broken", "touch broken; git add broken; git commit -qm Break")
        self._start("scratch", "echo notes > notes", "--no-repo")
        world.new("in-place", "--in-place")
        world.new("shared", "--share-worktree", "broken")
        for name in "squashed", "borrowed", "broken", "scratch", "in-place", "shared":
            world.gr("stop", name)

    def _messages(self):
        world = self.world
        world.gr("msg", "pub", "-t", "news", "First")
        world.gr("msg", "sub", "-t", "news", "--ack")
        self._do("running", "gr msg sub -t news --ack >/dev/null")
        world.gr("msg", "pub", "-t", "news", "Zweite\nZeile é", "--thread", "a", "--reply-to", "human")
        world.gr("msg", "pub", "-t", "news", "Third", "--thread", "b")
        world.gr("msg", "sub", "-t", "news", "--thread", "a", "--ack")
        world.gr("msg", "send", "running", "Read already", "--quiet")
        self._do("running", "gr msg inbox >/dev/null; gr msg send human Done --quiet >/dev/null")
        world.gr("msg", "send", "running", "Not read yet", "--quiet")

    def _schedules(self):
        world = self.world

        def outcomes(name):
            return [run["outcome"] for run in world.json("schedule", "history", name)["runs"]]

        # The first run succeeds, and the second fails.
        job = "--agent", "job", "--base", "main", "-p", '[ "$GRAITH_SESSION_NAME" = nightly-1 ]'
        world.gr("schedule", "add", "nightly", "0 7 29 2 *", *job, env={"TZ": "Europe/Paris"})
        for _ in range(2):
            world.gr("schedule", "run", "nightly")
            until(lambda: "started" not in outcomes("nightly"))
        # It ticks in each second of this minute and the next, and its run lasts until it is stopped.
        now = datetime.now(UTC)
        minutes = f"{now.minute},{(now + timedelta(minutes=1)).minute}"
        cron = f"* {minutes} * {now.day} {now.month} *"
        world.gr(
            "schedule", "add", "busy", cron, "--agent", "job", "--no-repo", "-p", "cat", env={"TZ": "UTC"}
        )
        until(lambda: outcomes("busy") == ["started", "skipped"])

    def _builtin_agent(self):
        """Hold conversations with the built-in agent, and return their ids."""
        world, models = self.world, self.models
        notes = world.make_repo("notes")
        remove_tree(notes / ".git/hooks")
        (notes / "draft").write_text("Never committed\n")
        (notes / ".mcp.json").write_text(json.dumps({"mcpServers": {"local": {"command": "false"}}}))
        world.repo, repo = notes, world.repo
        terminal = world.terminal("agent", cols=120, rows=60)
        world.repo = repo
        terminal.shows("/help lists the commands")
        for question, answer in {
            "Which provider?": "custom",
            "address of": f"{models.url}/v1",
            "API key": "saved-key",
            "Which model of custom?": "test",
        }.items():
            terminal.shows(question)
            terminal.type(f"{answer}\r")
        terminal.shows("The model is custom/test.")
        for rule in "allow Bash(tee *)", "allow Bash(mv *)", "deny Bash(rm *)":
            terminal.type(f"/permissions {rule}\r")
        terminal.shows("Deny   Bash(rm *)")
        terminal.type("/mcp approve local\r")
        terminal.shows("Let local start")
        finishes(terminal, "1\r")
        models.play(
            bash("echo one | tee README; mv draft made"),
            call("SaveMemory", name="deploy", text="Ship with ZEBRA"),
            Say("First answer"),
        )
        finishes(terminal, "First walrus\r")
        models.play(bash("echo two | tee README"), Say("Second answer"))
        finishes(terminal, "Second\r")
        terminal.type("/search walrus\r")
        terminal.shows("(this one)")
        terminal.type("/exit\r")
        assert terminal.wait() == 0 and (notes / "README").read_text() == "two\n"
        [transcript] = (world.paths.data / "agent/conversations").glob("*.jsonl")

        models.play(call("Write", file_path="by-agent.txt", content="Written\n"), Say("Wrote it"))
        provider = {"CUSTOM_BASE_URL": f"{models.url}/v1", "CUSTOM_API_KEY": "key"}
        options = "--agent", "builtin", "-m", "custom/test", "-p", "Write", "--budget", "$5"
        world.gr("schedule", "add", "leap", "0 0 29 2 *", *options, env=provider | {"TZ": "UTC"})
        session = world.new("builtin", *options, env=provider)
        self.trees["builtin"] = Path(session["worktree_path"])
        until(world.approvals, 90)
        world.gr("approve", "builtin")
        until(lambda: world.info("builtin")["cost_usd"] == 0.004, 60)
        world.gr("wait", "builtin")
        world.gr("stop", "builtin")
        return {"notes": transcript.stem}
