import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from graithd.doctor import checks as checks_package
from graithd.doctor.__main__ import check_names, run_check
from graithd.doctor.context import DoctorContext


def doctor(world, *args, **options):
    """Run `gr doctor --json`. Return its findings, and the text of each check's findings by its name."""
    result = world.run("doctor", "--json", *args, **options)
    report = json.loads(result.stdout)
    assert (
        result.returncode
        == (not report["ok"])
        == any(each["level"] == "failure" for each in report["findings"])
    )
    assert all(each["hint"] for each in report["findings"] if each["level"] != "ok")
    checks = {}
    for each in report["findings"]:
        checks[each["check"]] = f"{checks.get(each['check'], '')}{each['level']}: {each['message']}\n"
    return report["findings"], checks


def test_a_sound_installation_passes_and_nothing_is_started(world):
    (tools := world.home / "bin").mkdir()
    for name, script in ("claude", "echo '9.9 (Claude Code)'"), ("codex", "echo broken >&2; exit 1"):
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    text = world.gr("doc", env={"PATH": f"{tools}:{world.env['PATH']}", "GROQ_API_KEY": "hush"})
    assert "claude: 9.9 (Claude Code)" in text and "codex failed (broken)" in text
    assert "keys for: groq" in text and "hush" not in text and "0 failures" in text
    assert not world.paths.data.exists()


def test_it_works_when_the_daemon_cannot_start(world):
    world.paths.data.mkdir(0o755, parents=True)
    world.paths.state.write_text("{")
    world.config.write_text("default_agent = 3")
    world.config.chmod(0o666)
    _, checks = doctor(world, env={"PATH": "/none"})
    assert (
        "failure: git is not on the PATH" in checks["git"]
        and "default_agent: expected string" in checks["config"]
    )
    assert "is damaged" in checks["state"] and "not looked for" in checks["leftovers"]
    assert (
        "warning: other users can read" in checks["modes"]
        and "failure: other users can change" in checks["modes"]
    )
    doctor(world, "--fix")
    assert (world.paths.data.stat().st_mode & 0o777, world.config.stat().st_mode & 0o777) == (0o700, 0o664)
    assert world.paths.state.read_text() == "{"


@pytest.mark.nono
def test_it_tries_the_sandbox_and_says_what_would_be_ignored_or_refused(world):
    sandbox = '[sandbox]\nenabled = true\nbackend = "nono"\nnetwork.allow_domains = []'
    world.configure(
        f'{sandbox}\n[agents.claude.sandbox]\nfeatures = ["keychain"]\n'
        '[agents.codex.sandbox]\nread_dirs = ["~"]'
    )
    found = doctor(world)[1]["sandbox"]
    assert "confined a trial command" in found and "'keychain', so it is ignored (for claude)" in found
    assert "failure: sandbox.read_dirs opens ~" in found
    assert "cursor" not in found  # It is not installed.


def test_fix_removes_only_leftovers_that_hold_no_work(world):
    kept, stopped = world.new("kept"), world.new("stopped")
    folder = Path(kept["worktree_path"]).parent
    prefix = kept["branch"].rpartition("/")[0]
    for name, id in ("gone", "0000000a"), ("work", "0000000b"), ("own", "0000000c"):
        world.git(
            "worktree", "add", "-b", f"{prefix}/{name}-{id}", folder / id, world.git("rev-parse", "HEAD")
        )
    world.commit(folder / "0000000c", "precious")
    for id in "0000000a", "0000000c":
        shutil.rmtree(folder / id)
    (folder / "0000000d").mkdir()
    world.git("branch", f"{prefix}/mine-20240115")
    world.gr("delete", "stopped")

    findings, checks = doctor(world, "--fix")
    assert f"pid {world.daemon()['pid']}" in checks["daemon"] and "keeper is running" in checks["daemon"]
    left = [each["message"] for each in findings if each["check"] == "leftovers" and not each["fixed"]]
    assert len(left) == 2 and "0000000b" in left[0] and "own-0000000c" in left[1]
    assert {path.name for path in folder.iterdir()} == {kept["id"], "0000000b"}
    names = {
        name.rpartition("/")[2][:-9] for name in world.git("branch", "--format=%(refname:short)").split()
    }
    assert names == {"", "kept", "work", "own", "mine"}
    assert world.json("restore", "stopped")["id"] == stopped["id"]

    world.gr("daemon", "stop")
    world.paths.state.unlink()
    assert (
        "state.json is missing" in doctor(world, "--fix")[1]["state"]
        and (world.paths.output / kept["id"]).exists()
    )


def test_it_names_a_daemon_that_does_not_answer(world):
    pid = world.json("daemon", "start")["pid"]
    os.kill(pid, signal.SIGSTOP)
    [stuck] = [each for each in doctor(world)[0] if each["check"] == "daemon"]
    assert stuck["level"] == "failure" and f"kill -9 {pid}" in stuck["hint"]


def test_every_module_among_the_checks_runs_or_is_reported_as_broken(world, monkeypatch):
    (folder := world.root / "checks").mkdir()
    result = "from graithd.doctor.context import DoctorResult\n"
    (folder / "added.py").write_text(f"{result}def check(context):\n    yield DoctorResult('ok', 'it ran')\n")
    (folder / "misnamed.py").write_text("def misnamed(context):\n    yield\n")
    monkeypatch.setattr(checks_package, "__path__", [*checks_package.__path__, str(folder)])
    assert check_names()[-2:] == ["added", "misnamed"]
    context = DoctorContext(world.paths, world.config)
    assert [each.message for each in run_check("added", context)] == ["it ran"]
    assert [each.level for each in run_check("misnamed", context)] == ["failure"]
