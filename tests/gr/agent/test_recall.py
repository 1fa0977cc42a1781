"""Checkpoints and /rewind, memories, and /search."""

import fcntl
import os
import sqlite3
import stat
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gr.agent.data_dir import agent_home
from gr.agent.extensions.checkpoints import store as checkpoint_store
from gr.agent.extensions.checkpoints import tree
from gr.agent.extensions.checkpoints.restore import RestorePlan
from gr.agent.extensions.memory import store as memory_store
from gr.agent.history import transcript
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import CompactionSummary, ConversationSetup, ModelReply, Prompt, ToolResult
from gr.agent.history.search import MATCH_MARK, search
from gr.agent.permissions.danger import SecretFiles
from gr.agent.workspace import AgentWorkspace
from protocol.errors import GraithError
from tests.gr.agent.conftest import bash, call
from tests.gr.agent.test_prompt import finishes, states
from tests.support.box import SANDBOX
from tests.support.models import Say
from tests.support.waiting import until


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)
        self.sh("")

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.path, check=True, capture_output=True)
        self.store = checkpoint_store.CheckpointStore(
            tree.CheckpointTree(AgentWorkspace(self.path)), SecretFiles().has_secret_name
        )

    def save(self):
        self.store.save_before("talk", 0, "Go")
        return self.store.checkpoints_before("talk", ["Go"])[0]

    def restore(self, checkpoint):
        self.store.scan()
        plan = RestorePlan.back_to(checkpoint, self.store)
        return plan, plan.apply(self.store)

    def copies(self):
        with closing(sqlite3.connect(self.store.path)) as database:
            return {zlib.decompress(row[0]) for row in database.execute("SELECT deflated FROM contents")}


def state(folder, within=lambda name: not name.startswith(".git/")):
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    return {
        name: os.readlink(path) if path.is_symlink() else (path.stat().st_mode, path.read_bytes())
        for name, path in paths.items()
        if within(name) and (path.is_symlink() or path.is_file())
    }


@pytest.fixture
def folder(own_environment, tmp_path):
    return Folder(tmp_path / "work")


def test_files_go_back_exactly_and_git_is_neither_changed_nor_obeyed(folder, monkeypatch):
    monkeypatch.setattr(tree, "RECENT_CHANGE_NS", 0)
    folder.sh(r"""
        git init; mkdir dir linked; printf 'a\r\nb\n$Id$' > mixed; echo s > private; chmod 600 private
        touch script file dir/x linked/x "$(printf 'odd\nname')"; ln -s mixed link; git add .
        git -c user.name=a -c user.email=a@b commit -m first
        echo '* text eol=crlf ident filter=own' > .gitattributes; git config core.autocrlf true
        for key in filter.own.clean filter.own.smudge core.fsmonitor; do git config $key 'touch ../ran'; done
    """)
    before, gits = state(folder.path), state(folder.path / ".git")
    first = folder.save()
    folder.sh("""
        echo new > mixed; rm -r private file dir link linked odd*; chmod +x script; ln -s script link
        mkdir -p file/in new/deep ../outside; touch dir file/in/y new/deep/z; ln -s ../outside linked
        echo theirs > ../outside/x
    """)
    after, second = state(folder.path), folder.save()

    plan, failures = folder.restore(first)
    assert (state(folder.path), failures) == (before, {}) and not (folder.path / "new").exists()
    verbs = {each.name: each.verb for each in plan.changes}
    assert [*map(verbs.get, ["mixed", "script", "private", "dir"])] == [
        *("overwrite", "chmod", "bring back", "delete")
    ]
    assert not folder.restore(second)[1] and state(folder.path) == after
    assert state(folder.path / ".git") == gits and not (folder.path / "../ran").exists()
    assert (folder.path / "../outside/x").read_text() == "theirs\n"
    assert stat.S_IMODE(folder.store.path.stat().st_mode) == 0o600


def test_what_is_not_saved_is_never_deleted_or_overwritten(folder, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILE_BYTES", 100)
    folder.sh("""
        git init; git init nested; printf '.env\n*.log\n' > .gitignore; mkdir src
        touch .env nested/a src/a.log src/code grows blocked; seq 100 > shrinks
    """)
    first = folder.save()
    folder.sh("""
        echo '*.log' > .gitignore; echo 1 | tee .env nested/a src/a.log shrinks; seq 100 > grows
        rm src/code blocked; mkdir blocked; touch blocked/b.log
    """)
    before = state(folder.path)
    plan, failures = folder.restore(first)
    assert plan.skipped == [".env", "blocked/b.log", "grows", "nested", "shrinks", "src/a.log"]
    assert [*failures] == ["blocked"]
    changed = {name for name, _ in before.items() ^ state(folder.path).items()}
    assert changed == {".gitignore", "src/code"}


def test_neither_secrets_nor_what_git_keeps_are_copied(folder, monkeypatch):
    monkeypatch.setattr(tree, "RECENT_CHANGE_NS", 0)
    folder.sh("""
        git init; git config user.name a; git config user.email a@b
        for name in kept dropped test.pem; do echo $name > $name; done; git add .; git commit -m first
        echo new > new; echo hunter2 > .env
    """)
    first = folder.save()
    assert folder.copies() == {b"new\n"}
    folder.sh("""
        git rm --cached kept; git rm dropped; git commit --amend -m again; rm test.pem; echo other > .env
    """)
    folder.save()
    folder.sh("git reflog expire --expire=now --all; git prune; rm kept")
    plan, failures = folder.restore(first)
    assert (plan.skipped, [*failures]) == ([".env"], ["dropped"])
    assert {name: data for name, (_, data) in state(folder.path).items()} == {
        **{name: f"{name}\n".encode() for name in ("kept", "new", "test.pem")},
        ".env": b"other\n",
    }


def test_outside_git_only_a_small_folder_is_saved_and_never_the_home(folder, monkeypatch):
    folder.sh("mkdir node_modules; echo 1 > a")
    first = folder.save()
    folder.sh("echo 2 > a; touch node_modules/b")
    plan, _ = folder.restore(first)
    assert (plan.skipped, (folder.path / "a").read_text()) == (["node_modules"], "1\n")
    monkeypatch.setattr(tree, "NON_GIT_LIMIT", tree.TreeLimit(2, 1))
    folder.sh("touch b c")
    with pytest.raises(GraithError, match="over 2 files"):
        folder.save()
    (own := Folder(Path.home())).sh("git init")
    with pytest.raises(GraithError, match="your whole home folder"):
        own.save()
    assert Folder(Path.home() / "notes").store.tree.root.name == "notes"


def test_pruning_keeps_the_latest_whole_and_frees_the_rest(folder, monkeypatch):
    monkeypatch.setattr(checkpoint_store, "MAX_CHECKPOINTS", 2)
    (folder.path / "same").write_text("same")
    saved = [(folder.path / "a").write_text(text) and folder.save() for text in "123"]
    folder.store.prune()
    with pytest.raises(GraithError, match="pruned"):
        folder.restore(saved[0])
    folder.restore(saved[1])
    assert ((folder.path / "a").read_text(), folder.copies()) == ("2", {b"same", b"2", b"3"})
    os.utime(folder.store.path, (0, 0))
    (other := Folder(folder.path.with_name("other"))).save()
    assert [*folder.store.path.parent.iterdir()] == [other.store.path]


def held(*entries):
    conversation = Conversation.begin(None, save=True)
    conversation.add(ConversationSetup("/work"), *entries)
    conversation.close()
    return conversation


def test_a_copy_is_cut_rightly_on_either_side_of_a_compaction(own_environment):
    said = [
        Prompt("a"),
        ModelReply("A"),
        Prompt("b"),
        ModelReply("B"),
        CompactionSummary("sum", 1),
        Prompt("c"),
        ModelReply("C"),
    ]
    source = held(*said, ConversationSetup("/work", "new/model"))
    for prompt, expected in enumerate([[], ["a", "A"], ["sum", "B"]]):
        (copy := source.cut_before(prompt, Path("/work"))).close()
        resumed = Conversation.resume(copy.file.path, False, pytest.fail)
        assert ([each.text for each in resumed.messages], resumed.setup.model) == (expected, "new/model")
        assert transcript.lineage(copy.id) == [copy.id, source.id]


def test_search_follows_the_transcripts_and_rebuilds_its_index(own_environment):
    def ids(query):
        return {each.id for each in search(query)[0]}

    one = held(
        Prompt("the café parser fails"), ToolResult("1", "Bash", "noise"), ModelReply("修复解析器 in a_b.py")
    )
    two = held(Prompt("fails the parser, NOT this"))
    (agent_home() / "conversations/broken.jsonl").write_text("parser")
    assert ids("parser failing") == ids("pars*") == ids("parser -- (") == {one.id, two.id}
    assert ids('"parser fails"') == ids("CAFE a_b.py") == ids("解析") == {one.id}
    assert (ids("parser NOT"), ids("noise"), ids('"')) == ({two.id}, set(), set())
    assert f"{MATCH_MARK}café{MATCH_MARK} parser" in search("cafe")[0][0].snippet

    Conversation.resume(two.file.path, True, pytest.fail).add(ModelReply("a café"))
    one.file.path.unlink()
    assert ids("cafe") == {two.id}
    (index := agent_home() / "search.sqlite").write_text("damaged" * 100)
    assert ids("cafe") == {two.id} and stat.S_IMODE(index.stat().st_mode) == 0o600


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"\"'*^:(){}+-,\\\0\ud800“ a", "NEAR", " OR ", "text:"])).map("".join))
def test_any_text_is_a_query(own_environment, query):
    if not (agent_home() / "conversations").exists():
        held(Prompt("something else"))
    assert search(query) == ([], 0)


def test_memories_are_plain_files_that_many_can_write_within_limits(own_environment, monkeypatch):
    memories = memory_store.open_memories("/code/app")
    with ThreadPoolExecutor(8) as pool:
        names = [*pool.map(lambda number: memories.save(f"the same four words {number}"), range(8))]
    assert len({memories.get(name).text for name in names}) == 8
    assert memories.save("x", "../../out") == "out"
    (memories.folder / "By hand.md").write_bytes(b"\xef\xbb\xbfUse the\r\nStaging server\r\n\r\n")
    assert memories.search("the staging")[0][:2] == ("By hand", "Use the\nStaging server")
    monkeypatch.setattr(memory_store, "MAX_MEMORIES", 10)
    for refused, arguments in {"already": ("y", "out"), "4,000": ("y" * 4001,), "10 mem": ("y",)}.items():
        with pytest.raises(GraithError, match=refused):
            memories.save(*arguments)
    memories.save("y", "out", replace=True)
    assert memories.delete("out").text == "y" and not memory_store.open_memories("/other/app").notes()


def test_memories_reach_another_worktree_only_on_request(agent, models, world):
    saving = call("SaveMemory", name="Deploy", text="Ship with ZEBRA")
    assert agent.results(saving, flags=["--no-session"]) == ["Saved as deploy."]
    assert "left notes" not in models.turns[0].body and not (agent.home / "checkpoints").exists()

    world.git("worktree", "add", other := world.home / "other")
    (damaged := agent.home / "checkpoints" / Folder(other).store.path.name).parent.mkdir()
    damaged.write_text("damaged" * 100)
    models.play(call("SearchMemory", query="ship"), call("DeleteMemory", name="deploy"))
    notices = agent.ask(cwd=other)["notices"]
    assert "left notes" in models.turns[2].body and "ZEBRA" not in models.turns[2].body
    found, deleted = models.turns[-1].texts("result")
    assert "Ship with ZEBRA" in found and "needs permission" in deleted
    assert "no checkpoint was saved" in str(notices) and damaged.read_text() == "damaged" * 100


def test_a_sitting_rewinds_undoes_remembers_and_searches(agent, models):
    models.play(bash("echo one > README; touch made"), Say("Done"))
    first = agent.ask("--allowed-tools", "*", prompt="First walrus")["sessionId"]
    terminal = agent.terminal("--continue", "--allowed-tools", "*", rows=60, cols=100)
    terminal.until(lambda: states(terminal))
    readme = agent.repo / "README"
    models.play(bash("echo two > README"))
    # The lock holds up the checkpoint, and so the tool call, but not the model.
    with open(agent.home / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        terminal.type("Second\r")
        terminal.shows("echo two")
        assert readme.read_text() == "one\n"
    terminal.until(lambda: states(terminal)[-1] == "done")
    readme.write_text("mine\n")

    terminal.type("/rewind\r")
    terminal.shows('1  "Second"        README', '2  "First walrus"  2 files')
    terminal.type("2\r")
    terminal.shows("overwrite   README", "delete      made", "2  Only the files")
    assert readme.read_text() == "mine\n"
    finishes(terminal, "2\r")
    assert agent.world.git("status", "--porcelain") == ""
    finishes(terminal, "Third\r")
    assert "Read these again: README, made" in models.turns[-1].texts("prompt")[-2]
    finishes(terminal, "/rewind undo\r")
    assert readme.read_text() == "mine\n"

    whole = agent.transcript(first).read_bytes()
    finishes(terminal, "/rewind 2 both\r")
    terminal.shows("❯ Second")
    assert readme.read_text() == "one\n" and agent.transcript(first).read_bytes() == whole
    finishes(terminal, " again\r")
    assert models.turns[-1].texts("prompt") == ["First walrus", "Second again"]
    finishes(terminal, "/rewind undo\r")
    finishes(terminal, "/budget 6turns\rFourth\r")  # The copy's turn is charged to the original too.
    terminal.shows("budget of 6 turns is spent")
    assert readme.read_text() == "mine\n"

    finishes(terminal, "/rewind 9\r")
    terminal.shows("there is no prompt 9")
    finishes(terminal, "/memory add Tests need Redis\r/memory redis\r/search walrus\r")
    terminal.shows("They are files in", f"{first[:8]}  ", "~/app  (this one)", "2 conversations")
    finishes(terminal, "/memory forget tests-need-redis\r/search nothing\r")
    terminal.shows("Forgot tests-need-redis", "No conversation has")


def test_in_a_sandbox_a_rewind_works_and_nothing_is_charged_twice(agent, models, world):
    world.drop_privileges()
    price = "[prices.test]\ninput = 1\noutput = 10"
    agent.configure(f'permission_mode = "bypassPermissions"\n{price}', before=SANDBOX)
    models.play(bash("rm README"), Say("Removed it"))
    readme = Path(world.new("a", "--agent", "builtin", "-p", "Work")["worktree_path"]) / "README"
    terminal = world.terminal("attach", "a")
    until(lambda: world.info("a")["cost_usd"] == 0.004, 60)
    world.gr("wait", "a", "--timeout", "60s")
    terminal.type("/rewind 1 both\r")
    terminal.shows("Took 1 file and the conversation back", "❯ Work")
    assert readme.read_text() == (world.repo / "README").read_text()
    terminal.type("s\r")
    until(lambda: world.info("a")["cost_usd"] == 0.006)
    assert models.turns[-1].texts("prompt") == ["Works"]
