"""Creating, listing, stopping and restarting sessions."""

import json
import os
import re
import signal
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.support.waiting import alive, until
from tests.support.world import PROBE, quoted, script_agent


def probe_config(name, **keys):
    for key in keys.keys() & {"args", "resume_args"}:
        keys[key] = [PROBE, *keys[key]]
    return "\n".join(
        [
            f"[agents.{name}]",
            *(f"{k} = {json.dumps(v)}" for k, v in ({"command": sys.executable} | keys).items()),
        ]
    )


def test_session_json_has_the_documented_fields(world):
    fields = """id name agent model repo_path repo_name worktree_path branch base_branch parent_id pid status
        agent_status exit_code dirty unpushed_count sandboxed summary_text unread created_at last_output_at"""
    session = world.new("a")
    assert set(fields.split()) <= session.keys()
    assert (session["status"], session["agent_status"]) == ("running", "unknown")
    assert datetime.fromisoformat(session["created_at"]).tzinfo
    assert alive(session["pid"])


def test_agent_gets_graiths_variables(world):
    probe = world.probe("a")
    session, env = probe.session, probe.env
    assert probe.launch["cwd"] == env["GRAITH_WORKTREE_PATH"] == session["worktree_path"]
    assert (env["GRAITH_SESSION_ID"], env["GRAITH_SESSION_NAME"]) == (session["id"], "a")
    assert (env["GRAITH_AGENT_TYPE"], env["GRAITH_REPO_PATH"]) == ("probe", str(world.repo))
    assert env["TMPDIR"] == env["GRAITH_TMPDIR"] == world.probe("b").env["TMPDIR"]
    assert os.path.isdir(env["TMPDIR"])


def test_agent_gets_its_creators_environment_and_no_foreign_marker(world):
    world.gr("daemon", "start", env={"FOO": "old", "ONLY_OLD": "1", "CLAUDECODE": "1"})
    markers = {"CLAUDECODE": "1", "TMUX": "/x,1,0", "GIT_DIR": "/nowhere", "GIT_INDEX_FILE": "/nowhere"}
    mine = {"FOO": "new", "PATH": f"{world.env['PATH']}:/new", "PYTHONPATH": "/mine", "LATIN": "caf\udce9"}
    env = world.probe(env=markers | mine).env
    assert {name: env[name] for name in mine} == mine
    assert not env.keys() & {"ONLY_OLD", *markers}
    assert not [
        path for path in world.paths.data.rglob("*") if path.is_file() and b"/mine" in path.read_bytes()
    ]


def test_agent_starts_with_default_signals_and_no_stray_descriptor(world):
    world.configure(script_agent("look", "yes | head -1; echo fds $(ls /dev/fd/) end; cat"))
    world.new("other")
    world.new("a", "--agent", "look")
    world.shows("a", "end")
    assert world.gr("logs", "a").splitlines() == ["y", "fds 0 1 2 3 end"]


def test_gr_works_in_a_session_whose_path_lacks_it(world):
    world.new("a", env={"PATH": "/usr/bin:/bin"})
    world.gr("type", "a", "gr status found")
    until(lambda: world.info("a")["summary_text"] == "found")


def test_a_projects_own_protocol_package_does_not_shadow_ours(world):
    (world.repo / "protocol").mkdir()
    (world.repo / "protocol/__init__.py").write_text("raise SystemExit('shadowed')")
    for entry in str(world.repo), ".":
        assert world.new(f"a{len(entry)}", env={"PYTHONPATH": entry})["status"] == "running"


def test_templates_are_expanded_once_and_restart_resumes(world):
    args = ["{session_id}", "{session_name}", "{username}", "{worktree_path}", "{model}"]
    args += ["<{fork_source_agent_session_id}>", '{"json": 1}', "{agent_session_id}"]
    config = probe_config("probe2", args=args, resume_args=["resume", "{agent_session_id}", "{model}"])
    world.configure(f'github_username = "octo"\n{config}\nenv = {{ EXTRA = "yes" }}')
    probe = world.probe("{model}", "--agent", "probe2", "-m", "big", "-p", "say {session_id}")
    session, first = probe.session, probe.launch
    *given, conversation, prompt = first["argv"]
    assert given == [session["id"], "{model}", "octo", session["worktree_path"], "big", "<>", '{"json": 1}']
    assert (prompt, first["env"]["EXTRA"]) == ("say {session_id}", "yes")
    world.gr("restart", "{model}", env={"FOO": "restarter"})
    until(lambda: probe.launch["pid"] != first["pid"])
    assert probe.launch["argv"] == ["resume", conversation, "big"]
    assert probe.env["FOO"] == "restarter"
    assert not alive(first["pid"])


def test_prompt_file_with_a_bom_and_crlf_is_like_a_clean_one(world):
    (world.home / "prompt").write_bytes("\ufeff修复 it\r\n\r\nplease\r\n\r\n".encode())
    assert world.probe("a", "--prompt-file", world.home / "prompt").launch["argv"] == ["修复 it\n\nplease"]


def test_default_agent_is_the_first_installed_or_else_the_built_in_one(world):
    world.config.write_text("")
    tools = world.home / "bin"
    tools.mkdir()
    env = {"PATH": str(tools)}
    result = world.run("new", "a", "--no-repo", env=env)
    assert "No agent CLI was found" in result.stderr
    assert "(builtin)" in result.stdout
    for name in "gemini", "claude":
        (tools / name).write_text('#!/bin/sh\necho "args: $*"\n')
        (tools / name).chmod(0o755)
    assert "Using claude" in world.run("new", "b", "--no-repo", "-m", "opus", "--prompt=-x", env=env).stderr
    until(lambda: re.search(r"--model opus .* -- -x$", world.gr("logs", "b"), re.M))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--agent", "ghost"], "'no-such-program', which is not on your PATH"),
        (["--agent", "shel"], "did you mean shell?"),
        (["--agent", "broken"], "cannot start the agent"),
        (["-m", "big"], "shell takes no model"),
        (["-p", "hello"], "shell takes no prompt"),
        (["--agent", "probe", "--prompt=-x"], "for an option"),
        (["--agent", "probe", "--prompt-file", "/dev/zero"], "over the limit"),
        (["--prompt-file", "missing"], "No such file"),
        (["--no-repo", "--in-place"], "cannot be used with"),
        (["--allow-concurrent"], "needs --in-place"),
        (["--share-worktree", "nobody"], "no session is named 'nobody'"),
        (["-C", "/"], "not in a git repository"),
        (["--agent", "boxed"], "sandbox.enabled is false"),
    ],
)
def test_new_is_refused_and_leaves_nothing(world, args, cause):
    (world.home / "broken").write_text("#!/no/such/interpreter\n")
    (world.home / "broken").chmod(0o755)
    world.configure(
        '[agents]\nghost.command = "no-such-program"\nbroken.command = "~/broken"\n'
        'boxed = { command = "sh", sandbox = { enabled = false, network.block = true } }'
    )
    assert cause in world.refused("new", "a", *args)["text"]
    assert world.sessions() == {}
    assert world.git("branch") == "* main"


def test_names_are_unique_through_rename_and_restore(world):
    first = world.new("a")
    assert world.refused("new", "a")["code"] == world.refused("new", first["id"])["code"] == "name_in_use"
    world.new("b")
    assert world.refused("rename", "b", "a")["code"] == "name_in_use"
    world.gr("rm", "a")
    assert "gr restore" in world.refused("info", "a")["hint"]
    assert world.json("rename", "b", "a")["name"] == "a"
    assert "--as" in world.refused("restore", "a")["hint"]
    assert world.json("restore", "a", "--as", "old")["id"] == first["id"]


def test_second_in_place_session_needs_allow_concurrent(world):
    world.new("a", "--in-place")
    assert "--allow-concurrent" in world.refused("new", "b", "--in-place")["hint"]
    assert world.new("b", "--in-place", "--allow-concurrent")["branch"] == "main"
    world.gr("restart", "a")
    for name in "ab":
        world.gr("stop", name)
    world.new("c", "--in-place")
    assert world.refused("restart", "a")["code"] == "in_use"


def test_session_with_no_repository_keeps_its_files_through_a_delete(world):
    session = world.new("a", "--no-repo")
    assert (session["repo_path"], session["branch"]) == (None, None)
    notes = Path(session["worktree_path"], "notes")
    notes.write_text("kept")
    world.gr("delete", "a")
    assert not notes.exists()
    world.gr("restore", "a")
    assert notes.read_text() == "kept"


def test_children_record_their_parent_and_go_with_it(world):
    parent = world.probe("parent")
    child = world.probe("child", env=parent.env)
    world.new("grandchild", env=child.env)
    world.new("stranger")
    assert child.session["parent_id"] == parent.session["id"]
    assert child.env["GRAITH_TOKEN"] != parent.env["GRAITH_TOKEN"]
    world.gr("stop", "parent")
    assert alive(child.session["pid"])
    world.gr("stop", "parent", "--children")
    assert [name for name, s in world.sessions().items() if s["status"] == "running"] == ["stranger"]
    world.gr("delete", "parent", "--children")
    assert list(world.sessions()) == ["stranger"]


def test_stop_ends_stubborn_and_escaped_children_and_nobody_elses(world):
    children = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.signal(signal.SIGHUP, signal.SIG_IGN)
def stay(name):
    open(name + '.new', 'w').write(str(os.getpid())); os.rename(name + '.new', name); time.sleep(600)
if not os.fork():
    os.setsid()
    os._exit(0) if os.fork() else stay('escaped')
stay('stubborn')
"""
    world.configure(script_agent("messy", quoted(sys.executable, "-c", children) + " & wait"))
    trees = [Path(world.new(name, "--agent", "messy")["worktree_path"]) for name in "ab"]
    files = [tree / name for tree in trees for name in ("stubborn", "escaped")]
    until(lambda: all(file.exists() for file in files))
    assert world.json("stop", "a")["sessions"][0]["status"] == "stopped"
    assert [alive(int(file.read_text())) for file in files] == [False, False, True, True]


def test_exit_code_and_output_are_kept_after_the_agent_ends(world):
    world.configure(script_agent("fails", "echo last words; exit 3") + script_agent("ends", "true"))
    world.new("bad", "--agent", "fails")
    world.new("good", "--agent", "ends")
    states = lambda: {name: (s["status"], s["exit_code"], s["pid"]) for name, s in world.sessions().items()}  # noqa: E731
    until(lambda: states() == {"bad": ("errored", 3, None), "good": ("stopped", 0, None)})
    assert world.refused("type", "bad", "x")["code"] == "not_running"
    world.gr("daemon", "stop")
    assert world.gr("logs", "bad") == "last words\n"
    world.gr("restart", "bad")
    world.shows("bad", "last words\nlast words\n")


def test_info_and_shell_find_the_session_by_the_current_directory(world):
    probe = world.probe("a")
    inside = Path(probe.session["worktree_path"], "deep")
    inside.mkdir()
    assert world.json("info", cwd=inside)["name"] == "a"
    assert world.refused("info")["code"] == "no_session"
    script = 'echo "$GRAITH_WORKTREE $PWD"; gr msg pub -t t hi >/dev/null; exit 7'
    result = world.run("shell", cwd=inside, env=probe.env, input=script)
    assert (result.returncode, result.stdout.split()) == (7, [probe.session["worktree_path"]] * 2)
    assert world.lines("msg", "sub", "-t", "t")[0]["sender_name"] == "human"


def test_type_presses_enter_and_pastes_several_lines_as_one(world):
    probe = world.probe()
    world.gr("t", "probe", "one")
    world.gr("type", "probe", "--no-newline", "y")
    probe.say("\x1b[?2004hready")
    world.shows("probe", "ready")
    world.gr("type", "probe", "two\n\x1b[201~lines")
    probe.hears("one\ry\x1b[200~two\n␛[201~lines\x1b[201~\r".encode())


def test_summary_fades_when_idle_and_expires_when_the_agent_works_on(world):
    probe = world.probe("a")
    world.gr("status", "Exploring", env=probe.env)
    assert "Exploring" in world.gr("ls")
    assert not world.info("a")["summary_faded"]
    world.gr("status", "a", "Waiting", "--ttl", "50ms")
    until(lambda: world.info("a")["summary_faded"])
    assert world.info("a")["summary_text"] == "Waiting"
    probe.say("more work")
    until(lambda: world.info("a")["summary_text"] is None)
    assert world.json("status", "a", "Done")["summary_text"] == "Done"
    assert world.json("status", "--clear", "a")["summary_text"] is None
    assert "not a duration" in world.refused("status", "a", "x", "--ttl", "soon")["message"]


def test_purge_destroys_only_when_told_which_or_confirmed(world):
    for name in "ab":
        world.new(name)
        [deleted] = world.json("delete", name)["sessions"]
    kept_for = datetime.fromisoformat(deleted["purge_at"]) - datetime.fromisoformat(deleted["deleted_at"])
    assert kept_for == timedelta(days=14)
    assert world.refused("purge")["hint"] == "pass --yes"
    world.gr("purge", "a")
    assert world.refused("restore", "a")["code"] == "not_found"
    terminal = world.terminal("purge")
    terminal.shows("Destroy b for good?")
    terminal.type("y\r")
    assert terminal.wait() == 0
    assert world.git("for-each-ref", "refs/graith") == ""
    assert [*world.paths.trash.iterdir(), *world.paths.output.iterdir()] == []


def test_deleted_sessions_are_purged_after_their_retention(world):
    world.configure('[delete]\nretention = "1s"')
    world.new("a")
    world.gr("delete", "a")
    until(lambda: world.json("list", "--deleted") == {"sessions": []})


def test_agents_hung_up_on_before_the_daemon_at_shutdown_come_back(world):
    world.configure(script_agent("polite", "trap 'exit 0' HUP; echo up; while :; do sleep 0.05; done"))
    sessions = [world.new("a"), world.new("b", "--agent", "polite"), world.new("c")]
    world.new("stopped-on-purpose")
    world.gr("stop", "stopped-on-purpose")
    world.shows("b", "up")
    daemon = world.daemon()
    for session in sessions[:2]:
        os.kill(session["pid"], signal.SIGHUP)
    until(lambda: not any(alive(session["pid"]) for session in sessions[:2]))
    os.kill(daemon["pid"], signal.SIGTERM)
    until(lambda: world.processes() == [])
    assert [s["status"] for s in world.sessions().values()] == ["stopped"] * 4
    assert [s["name"] for s in world.json("restart", "--all")["sessions"]] == ["a", "b", "c"]
    assert [s["status"] for s in world.sessions().values()] == ["running"] * 3 + ["stopped"]
