"""Subagents in the agent's own process, and workers under a real daemon."""

import itertools
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.agent.extensions.delegation import git_transfer
from gr.agent.extensions.delegation.worker_reports import ReportReader, WorkerReport, WorkerStatus
from protocol.errors import GraithError
from protocol.messages.sessions import Create, Environment
from tests.gr.agent.conftest import bash, call, edit, read, write
from tests.support.box import SANDBOX
from tests.support.models import Fail, Hang, Say
from tests.support.puppet import Probe
from tests.support.waiting import until

PRICE = "[prices.test]\ninput = 1\noutput = 10"


def task(*prompts, type="build"):
    return call("Task", subagent_type=type, prompts=prompts)


def last(models, prompt):
    return [turn for turn in models.turns if prompt in turn.texts("prompt")[0]][-1]


def workers(world):
    return {name[:-6]: each for name, each in world.sessions().items() if re.search("-[0-9a-f]{5}$", name)}


def test_a_subagent_only_reads_and_only_its_answer_and_its_cost_come_back(agent, models):
    hook = '[[builtin.hooks.PreToolUse]]\nmatcher = "Read"\nhooks = [{ command = "echo >> ../hooked" }]'
    agent.configure(f'worker_model = "custom/cheap"\n{hook}\n{PRICE}\n{PRICE.replace("test", "cheap")}')
    agent.write("denied", "HIDDEN")
    brief = "---\naccess: read-only\nmodel: custom/test\nmax_turns: 2\ndescription: Is brief.\n---\nBE BRIEF"
    agent.write(".claude/agents/brief.md", brief)
    tried = [read("README"), read("denied"), bash("touch made"), write("made"), task("Deeper")]
    models.on("Look", *[tried] * len(tried), Say("FOUND"))
    models.on("Dawdle", bash("ls"), bash("ls -a"), Say("Too late"))
    models.on("Break", Fail())
    claudes = call("Task", subagent_type="Explore", description="A look", prompt="Look", model="haiku")
    refused = task("x", type="explor"), task(" "), task("x", type="plan"), task("x")
    models.on("Go", [claudes, task("Dawdle", "Break", type="brief"), *refused])

    rules = "Read(denied) Task(Plan) Task(build)"
    *events, envelope = agent.events("--allowed-tools", "*", "--disallowed-tools", rules)
    found, failed, unknown, empty, plan, build = last(models, "Go").texts("result")
    assert "Task(Plan) denies" in plan and "Task(build) denies" in build
    assert found == "FOUND" and "did you mean explore" in unknown and "there is no prompt" in empty
    assert "used its 2 turns" in failed and "The test says no" in failed
    assert "- brief: Is brief." in models.turns[0].body

    looked, dawdled = last(models, "Look"), last(models, "Dawdle")
    text, denied, touched, written, deeper = looked.texts("result")
    assert "text" in text and "denies this" in denied and "can only read" in touched
    assert "no tool 'Write'" in written and "no tool 'Task'" in deeper and not (agent.repo / "made").exists()
    assert (looked.model, looked.texts("prompt")) == ("cheap", ["Look"])
    assert dawdled.model == "test" and "BE BRIEF" in dawdled.body and "last step" in dawdled.body
    assert (agent.repo.parent / "hooked").read_text() == "\n\n"
    assert "explore-1/Read" in [each.get("name") for each in events] and "FOUND" not in json.dumps(events)
    assert (envelope["turns"], envelope["costUsd"]) == (6, 0.012)


def test_a_fleet_has_one_limit_and_one_budget_and_esc_ends_it(agent, models):
    agent.configure(PRICE)
    terminal = agent.terminal(cols=100, rows=40)
    terminal.type("/fleet --concurrency 0 x\r")
    terminal.shows("--concurrency takes 1 to 64")

    models.on("Stall", hang := Hang())
    models.on("Split", task("Stall 1", "Stall 2", "Stall 3", type="explore"))
    terminal.type("/fleet --concurrency 2 --workers=custom/small --review Split\r")
    until(lambda: len([each for each in models.turns if each.model == "small"]) == 2)
    terminal.type("/tasks\r")
    terminal.shows("Subagent (working)  explore-2: Stall 2", "Subagent (queued)   explore-3", "3 agents")
    assert "review all the changes" in models.turns[0].body
    terminal.type("\x1b")
    terminal.shows("Interrupted.")

    models.on("Spend", *[bash(f"echo {number}") for number in range(9)])
    models.on("Costly", task("Stall 4", "Spend", type="explore"))
    terminal.type("/fleet --budget 3turns Costly\r")
    terminal.shows("explore-4: the fleet's budget of 3 turns is spent", "error: the fleet's budget")
    assert len(last(models, "Spend").texts("result")) == 1
    hang.release.set()
    models.on("After", Say("No limit now"))
    terminal.type("After\r")
    terminal.shows("No limit now")


def test_workers_begin_with_the_parents_files_and_their_work_comes_back(agent, models, world):
    agent.configure(PRICE)
    agent.write("README", "parent's\n")
    agent.write(".env", "SECRET")
    agent.write(".git/info/exclude", ".claude")
    agent.write(".claude/agents/lead.md", "---\ntools: Task, Read, Edit, Write, Bash\n---\nLEAD")
    agent.write(".claude/agents/coder.md", "---\ndescription: Codes.\n---\nWRITE CODE")
    world.commit(agent.repo, ".graith.toml", 'setup = "true"')
    world.new("starts-the-daemon")
    change = [read("README"), edit("README", "parent's", "worker's"), write("docs/new"), write("no")]
    scripts = {
        "Go": [task("Alpha", "Beta", type="coder"), None, Say("Done")],
        "Alpha": [
            [*change, bash("touch asks"), bash("ls -A && printenv"), task("Deeper")],
            Say("ALPHA DONE"),
        ],
        "Beta": [write("half"), Fail(message="Beta broke.")],
    }

    def reply(asked):
        if step := scripts[asked.texts("prompt")[0]].pop(0):
            return step
        agent.write("README", "parent's, changed\n")
        names = re.findall(r"Worker (\S+),", asked.texts("result")[0])
        world.gr("rename", names[0], "alpha-00000")
        return [call("TakeWork", worker=name) for name in names]

    models.play(*[reply] * 7)
    allowed = "Task(coder),Edit(README),Edit(docs/**),Bash(printenv)"
    envelope = agent.ask("--agent", "lead", "--allowed-tools", allowed, "--disallowed-tools", "Edit(no)")
    assert (envelope["turns"], envelope["usage"]["inputTokens"], envelope["costUsd"]) == (6, 6000, 0.012)
    assert sum("no setup was run" in each for each in envelope["notices"]) == 1

    alpha, beta = workers(world)["alpha"], workers(world)["beta"]
    *_, denied, asks, listed, deeper = last(models, "Alpha").texts("result")
    assert "denies this" in denied and "nobody is there" in asks and "denies this" in deeper
    offered = {each["function"]["name"] for each in last(models, "Alpha").json["tools"]}
    assert (
        offered == {"Read", "Edit", "BatchEdit", "Write", "Bash", "ReadOutput", "StopJob"}
        and "WRITE CODE" in last(models, "Alpha").body
    )
    assert "GRAITH_SESSION_ID" in listed and "GRAITH_ORDER" not in listed
    assert ".env" not in listed and (alpha["status"], beta["status"]) == ("stopped", "stopped")
    told, taken, not_taken = last(models, "Go").texts("result")
    assert f"{alpha['branch']}: 2 files, +2 -1\n  README +1 -1" in told and "ALPHA DONE" in told
    assert "half +1 -0" in told and "Beta broke." in told
    assert "In conflict" in taken and "nobody is there" in not_taken and not (agent.repo / "half").exists()
    assert re.search("<<<.*changed.*worker's.*>>>", (agent.repo / "README").read_text(), re.S)
    assert world.git("status", "--short").split() == ["M", "README", "??", ".env", "??", "docs/"]
    days = (agent.home / "spent").iterdir()
    assert sum(line.count('"dollars"') for day in days for line in day.read_text().split()) == 6


@pytest.mark.cold
@pytest.mark.nono
def test_a_sandboxed_session_has_workers_that_ask_the_person_and_spend_its_budget(agent, models, world):
    world.drop_privileges()
    agent.configure(f"budget = {{ turns = 50 }}\n{PRICE}", before=SANDBOX)
    models.on(
        "Gamma",
        write("made"),
        bash("printf '\\0' >made; git add . && git commit -qm Made"),
        write("more"),
        hang := Hang(),
    )
    models.on("Go", task("Gamma"))
    tree = Path(world.new("a", "--agent", "builtin")["worktree_path"])
    (tree / "uncommitted").touch()
    terminal = world.terminal("attach", "a", cols=120, rows=50)
    terminal.shows("❯")
    terminal.type("Go\r")
    terminal.shows("Allow Task?", "build: Gamma")
    world.gr("approve", "a")
    until(lambda: [each["tool"] for each in world.approvals()] == ["Bash"], 60)
    worker = workers(world)["gamma"]
    assert worker["sandboxed"] and worker["parent_id"] == world.info("a")["id"]
    terminal.shows(f"`gr approve {worker['name']}`", "1 waiting for you")
    world.kill()
    until(world.approvals)
    world.gr("approve", worker["name"])
    until(lambda: len(last(models, "Gamma").texts("result")) == 3)

    world.gr("interrupt", "a")
    until(lambda: world.info(worker["name"])["status"] == "stopped")
    hang.release.set()
    models.on("Take", call("TakeWork", worker=worker["name"]))
    world.gr("type", "a", "Take")
    until(lambda: [each["tool"] for each in world.approvals()] == ["ApplyPatch"])
    world.gr("approve", "a")
    until(lambda: (tree / "made").exists() and (tree / "more").exists())
    world.gr("wait", "a")
    assert Path(worker["worktree_path"], "uncommitted").exists() and (tree / "made").read_bytes() == b"\0"
    until(lambda: world.info("a")["cost_usd"] == 0.006)
    terminal.type("/budget\r")
    terminal.shows("6 turns of 50 turns")
    terminal.type("/tasks clear\r")
    terminal.shows("Deleted 1 worker")
    assert not workers(world)


def test_an_order_is_given_at_each_launch_and_to_no_fork_or_child(world):
    world.new("starts-the-daemon")
    client, environment = world.client(), Environment({k.encode(): v.encode() for k, v in world.env.items()})
    for order in "", "\0", "é" * 50_001:
        with pytest.raises(GraithError, match="1 to 100000 bytes"):
            client.request(Create(name="", environment=environment, order=order))
    client.request(Create(name="a", environment=environment, agent="probe", order="Obey"))
    probe = Probe(world, world.info("a"))
    fork, child = Probe(world, world.json("fork", "a", "fork")), world.probe("child", env=probe.env)
    assert [each.env.get("GRAITH_ORDER") for each in (probe, fork, child)] == ["Obey", None, None]
    (probe.folder / "launch").unlink()
    world.gr("rename", "a", "b")
    world.gr("restart", "b")
    assert Probe(world, probe.session).env["GRAITH_ORDER"] == "Obey"


def test_a_patch_is_merged_whole_or_not_at_all(world, own_environment):
    repo = world.repo
    for name in "moved", "gone", "a b":
        world.commit(repo, name, "".join(f"{name} {number}\n" for number in range(20)))
    start = git_transfer.snapshot(repo, lambda path: False)
    (repo / "moved").rename(repo / "né\tw")
    (repo / "gone").unlink()
    (repo / "binary").write_bytes(b"\0\1")
    (repo / "link").symlink_to("README")
    (repo / "a b").write_bytes((repo / "a b").read_bytes() + b"latin \xe9 \r\n")
    work = git_transfer.snapshot(repo, lambda path: False)
    world.git("diff", "--binary", "--output=../patch", start, work)
    tree = world.git("rev-parse", f"{work}^{{tree}}")
    world.git("reset", "--hard")
    world.git("clean", "-f")
    world.git("prune")  # A sandboxed parent has none of its worker's objects.
    paths = git_transfer.paths_in(repo, patch := (repo.parent / "patch").read_bytes())
    assert paths == ["a b", "binary", "gone", "link", "moved", "né\tw"]

    (repo / "a b").unlink()
    with pytest.raises(GraithError, match="a b"):
        git_transfer.merge(repo, patch, paths)
    assert world.git("status", "--short") == 'D "a b"'
    world.git("restore", ".")
    assert git_transfer.merge(repo, patch, paths) == []
    assert world.git("rev-parse", git_transfer.snapshot(repo, lambda path: False) + "^{tree}") == tree


@given(st.lists(st.integers(0, 130), max_size=8))
def test_reports_are_read_wherever_the_output_is_cut(cuts):
    output = (
        b"\x1b[1mtext\x1b]0;title\x07\x1b]7501;state=blocked:kind=question:msg=V2h5Pw==:app=graith\x1b\\"
        b"\x1b]7591;eyJhbnN3ZXIiOiJZZXMifQ==\x1b\\more"
    )
    reader, ends = ReportReader(), [0, *sorted(cuts), None]
    signals = [each for start, end in itertools.pairwise(ends) for each in reader.feed(output[start:end])]
    assert signals == [WorkerStatus("blocked", "question", "Why?"), WorkerReport(answer="Yes")]
