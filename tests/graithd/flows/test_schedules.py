import base64
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from graithd.flows.schedules.cron import MAX_COUNTED_TICKS, Cron, was_clock_corrected, were_missed, zone_of
from graithd.flows.schedules.file import MAX_HISTORY, StoredSchedule
from protocol.errors import GraithError
from protocol.messages.schedules import ListRuns, Plan, ScheduledRun
from tests.support.clock import FakeClock
from tests.support.puppet import Probe
from tests.support.waiting import alive, until
from tests.support.world import script_agent

EVERY_SECOND = "* * * * * *"
RARELY = "0 0 29 2 *"


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def history(world, name="job"):
    with world.client() as client:
        return client.request(ListRuns(name)).runs


def comes_to(world, outcome, reason="", name="job"):
    def found():
        return [run for run in history(world, name) if run.outcome == outcome and reason in run.reason]

    return until(found, describe=lambda: history(world, name))[-1]


def probe_of(world, name):
    return Probe(world, until(lambda: world.sessions().get(name)))


def rewrite(world, **fields):
    stored = json.loads(world.paths.schedules.read_text())
    stored["schedules"][0] |= fields
    world.paths.schedules.write_text(json.dumps(stored))


@pytest.mark.parametrize(
    ("line", "after", "expected"),
    [
        ("@Daily", "2026-07-01T12:00", ["2026-07-01T22:00", "2026-07-02T22:00"]),
        ("30 2 * * *", "2026-03-28T12:00", ["2026-03-29T01:00", "2026-03-30T00:30"]),
        ("30 2 * * *", "2026-10-24T12:00", ["2026-10-25T00:30", "2026-10-26T01:30"]),
        ("30 2 * * *", "2026-10-25T01:10", ["2026-10-26T01:30"]),
        ("30 * * * *", "2026-10-25T00:00", ["2026-10-25T00:30", "2026-10-25T01:30", "2026-10-25T02:30"]),
        ("0,30 2,3 * * *", "2026-03-29T00:00", ["2026-03-29T01:00", "2026-03-29T01:30"]),
    ],
)
def test_ticks_are_local_and_come_once_across_clock_changes(line, after, expected):
    cron, ticks = Cron(line, zone_of("Europe/Paris")), [*map(utc, expected)]
    assert cron.between(utc(after), ticks[-1]) == ticks
    assert [cron.next_after(moment) for moment in [utc(after), *ticks[:-1]]] == ticks


@pytest.mark.parametrize(
    "line",
    ["", "daily", "@reboot", "61 * * * *", "0 0 30 2 *", "0 0 * * 5#2/2", "0 0 */31 2 1#5", "1," * 999],
)
def test_a_line_that_would_never_tick_is_refused(line):
    with pytest.raises(GraithError, match=r"cron line|never comes"):
        Cron(line, UTC).check(utc("2026-01-01T00:00"))


def test_a_sleep_is_told_from_a_delay_and_a_correction_from_a_drift():
    cron, start = Cron("@hourly", UTC), utc("2026-01-01T00:30")
    for later, missed in ("01:00:05", False), ("01:20", True), ("02:00", True):
        now = utc(f"2026-01-01T{later}")
        assert were_missed(cron.between(start, now), now) == missed
    assert len(cron.between(start, utc("2036-01-01T00:00"))) == MAX_COUNTED_TICKS
    assert [was_clock_corrected(start, start - timedelta(hours=hours)) for hours in (1, 4)] == [False, True]


def test_history_is_bounded_and_idle_ticks_push_out_no_session():
    at = utc("2026-01-01T00:00")
    entry = StoredSchedule(Plan(name="job", cron="@daily"), at)
    for n in range(MAX_HISTORY + 5):
        entry = entry.with_run(ScheduledRun(at=at, outcome="finished", session_id=str(n)))
    for n in range(MAX_HISTORY * 4):
        entry = entry.with_run(ScheduledRun(at=at, outcome="skipped", reason=str(n // 2)))
    assert [run.session_id for run in entry.runs_with_sessions] == [str(n + 5) for n in range(MAX_HISTORY)]
    assert [run.count for run in entry.runs if not run.session_id] == [2] * MAX_HISTORY


def test_a_daemon_does_not_import_the_scheduler():
    modules = {"cronsim", "graithd.flows.schedules.scheduler"}
    code = f"import sys, graithd.daemon; print({modules} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_add_checks_at_once_and_only_the_person_may(world):
    session = world.probe()
    for code, *args in [
        ("invalid", "job", "every day"),
        ("invalid_name", "a:b", RARELY),
        ("unknown_agent", "job", RARELY, "--agent", "nobody"),
        ("invalid", "job", RARELY, "-p", "a shell takes none"),
        ("invalid", "job", RARELY, "--budget", "1"),
        ("usage", "job", RARELY, "--no-repo", "--base", "main"),
    ]:
        assert world.refused("schedule", "add", *args)["code"] == code
    assert "nowhere" in world.refused("schedule", "add", "job", RARELY, "--base", "nowhere")["text"]
    assert "Mars" in world.refused("schedule", "add", "job", RARELY, env={"TZ": "Mars"})["text"]
    assert not world.paths.schedules.exists()

    folder = session.session["worktree_path"]
    added = world.json("schedule", "add", "job", RARELY, cwd=folder, env={"TZ": "Asia/Tokyo"})
    assert (added["agent"], added["repo"]) == ("shell", str(world.repo))
    assert added["next_run_at"].endswith("-02-28T15:00:00Z")
    assert world.refused("schedule", "add", "job", RARELY)["code"] == "name_in_use"
    for args in ("add", "mine", RARELY), ("run", "job"), ("resume", "job"), ("remove", "job"):
        assert world.refused("schedule", *args, env=session.env)["code"] == "forbidden"
    assert world.json("schedule", "list", env=session.env) == {"schedules": [added]}
    completing = {"_GR_COMPLETE": "bash_complete", "COMP_WORDS": "gr schedule run j", "COMP_CWORD": "3"}
    assert world.gr(env=completing).split() == ["plain,job"]
    assert "job" in world.refused("schedule", "remove", "jbo")["hint"]
    world.gr("schedule", "remove", "job")
    assert not world.paths.schedules.exists()


def test_ticks_never_overlap_and_survive_the_daemon_and_the_keeper(world):
    world.configure(probe='resume_args = ["--resume"]')
    world.new("first", "--no-repo")
    add = "schedule", "add", "job", EVERY_SECOND, "--agent", "probe", "-p", "$(tidy) up"
    assert "may pile up" in world.run(*add, env={"SECRET": "hunter2"}).stderr
    one = probe_of(world, "job-1")
    assert one.launch["argv"] == ["$(tidy) up"]
    one.report("blocked", kind="question")
    comes_to(world, "skipped", "job-1 is waiting for an answer")
    assert world.refused("schedule", "run", "job")["code"] == "overlap"

    world.kill("keeper_pid")
    world.kill()
    one.report("working")
    comes_to(world, "skipped", "job-1 is still working")
    assert world.sessions().keys() == {"first", "job-1"}
    one.report("idle")
    two = probe_of(world, "job-2")
    assert two.env["SECRET"] == "hunter2"
    until(lambda: not alive(one.launch["pid"]))
    assert world.info("job-1")["asleep"]
    two.exit(3)
    probe_of(world, "job-3")
    assert [(run.outcome, run.reason) for run in history(world) if run.session_id] == [
        ("finished", ""),
        ("failed", "it exited with code 3"),
        ("started", ""),
    ]
    assert "it exited with code 3" in world.gr("schedule", "history", "job")
    assert not any(b"hunter2" in f.read_bytes() for f in world.paths.data.rglob("*") if f.is_file())


def test_after_a_reboot_it_waits_for_its_own_variables_and_catches_up_once(world):
    world.new("first", "--no-repo")
    path = f"{world.env['PATH']}:/own"
    own = {"PROFILE": "staging", "PATH": path, "SSH_TTY": "old"}
    world.gr("schedule", "add", "job", "@yearly", "--agent", "probe", "--no-repo", env=own)
    world.gr("schedule", "run", "job")
    world.crash_machine()
    rewrite(world, seen=f"{datetime.now(UTC).year - 3}-06-01T00:00:00Z")
    assert "gr schedule resume job" in world.gr("schedule", "list")
    comes_to(world, "failed", "the machine went down")
    for other in {"PROFILE": "production"}, {}:
        assert "lacked its value of PROFILE" in world.run("list", env=other).stderr
        [listed] = world.json("schedule", "list")["schedules"]
        assert listed["waiting"] and "PROFILE" in listed["waiting_reason"]
        assert "PROFILE" in world.refused("schedule", "run", "job", env=other)["message"]
    assert "job-2" not in world.sessions()
    stored = world.paths.schedules.read_bytes()
    assert b"staging" not in stored and base64.b64encode(b"staging") not in stored

    same = {"PROFILE": "staging", "REGION": "another's", "SSH_TTY": "new"}
    assert "Schedules go on" in world.run("list", env=same).stderr
    env = probe_of(world, "job-2").env
    assert (env["PROFILE"], env["SSH_TTY"], "REGION" in env) == ("staging", "new", False)
    assert path in env["PATH"]
    assert [(run.outcome, run.trigger, run.count) for run in history(world)[1:]] == [
        ("missed", "cron", 3),
        ("started", "catch-up", 1),
    ]

    assert "PROFILE" in world.run("schedule", "resume", "job", env={"PROFILE": "new"}).stderr
    world.gr("daemon", "stop")
    assert "PROFILE" in world.run("list", env=same).stderr
    assert "Schedules go on" in world.run("list", env={"PROFILE": "new"}).stderr


def test_a_schedule_with_no_fingerprint_gains_one_or_waits_to_be_resumed(world):
    world.new("first", "--no-repo")
    world.gr("schedule", "add", "job", RARELY, "--agent", "probe", "--no-repo")
    rewrite(world, fingerprint=None)
    world.kill()
    until(lambda: json.loads(world.paths.schedules.read_text())["schedules"][0]["fingerprint"])
    world.gr("daemon", "stop")
    rewrite(world, fingerprint=None, seen="2020-01-01T00:00:00Z")
    assert "gr schedule resume job" in world.run("list").stderr
    assert world.json("schedule", "list")["schedules"][0]["waiting"]
    assert not world.json("schedule", "resume", "job", env={"MARK": "mine"})["waiting"]
    assert probe_of(world, "job-1").env["MARK"] == "mine"


def test_a_run_that_hangs_is_stopped_at_its_time_limit(world):
    world.configure(script_agent("hang", "echo so far; exec sleep 600"))
    world.new("first", "--no-repo")
    assert world.json("schedule", "add", "usual", RARELY)["timeout"] == 4 * 3600
    world.gr("schedule", "add", "job", RARELY, "--agent", "hang", "--timeout", "1h")
    pid = world.json("schedule", "run", "job")["pid"]
    world.shows("job-1", "so far")
    world.gr("schedule", "remove", "usual")
    make_run_older(world)
    assert comes_to(world, "failed", "its time limit of 1h").output == "so far"
    until(lambda: not alive(pid))
    until(lambda: world.run("schedule", "run", "job").returncode == 0)

    hook = world.repo / ".git/hooks/post-checkout"
    hook.write_text("#!/bin/sh\nexec sleep 601\n")
    hook.chmod(0o755)
    world.gr("schedule", "add", "stuck", RARELY, "--agent", "hang", "--timeout", "1s")
    world.run("schedule", "run", "stuck")
    comes_to(world, "failed", "its time limit of 1s", "stuck")
    until(lambda: "stuck-1" not in world.sessions())

    hook.unlink()
    pid_file = world.root / "setup"
    (world.repo / ".graith.toml").write_text(f'setup = "echo $$ >{pid_file}; exec sleep 602"')
    world.gr("trust")
    world.gr("schedule", "remove", "job"), world.gr("schedule", "remove", "stuck")
    world.gr("schedule", "add", "slow", RARELY, "--agent", "hang", "--timeout", "1h")
    world.start("schedule", "run", "slow")
    until(lambda: pid_file.exists() and pid_file.read_text())
    make_run_older(world)
    comes_to(world, "failed", "its time limit of 1h", "slow")
    until(lambda: world.info("slow-1")["status"] == "stopped")
    assert not alive(int(pid_file.read_text()))


def make_run_older(world):
    [run] = json.loads(world.paths.schedules.read_text())["schedules"][0]["runs"]
    rewrite(world, runs=[run | {"at": (datetime.now(UTC) - timedelta(hours=2)).isoformat()}])
    world.kill()


def test_a_wrong_clock_neither_stops_a_run_nor_hides_a_resume(world):
    clock = FakeClock(world)
    clock.start_daemon()
    world.gr("schedule", "add", "job", RARELY, "--agent", "probe", "--no-repo")
    world.gr("schedule", "run", "job")
    first = probe_of(world, "job-1")
    clock.set_ahead(30 * 86400)
    world.gr("schedule", "resume", "job")  # The scheduler then looks at the clock.
    first.exit(0)
    comes_to(world, "finished")
    until(lambda: b"finished" in world.paths.schedules.read_bytes())
    clock.set_ahead(0)
    resumed = world.json("restart", "job-1")["pid"]
    world.gr("schedule", "run", "job")
    assert alive(resumed)


def test_a_crash_in_the_middle_of_a_start_does_not_start_it_again(world):
    world.new("first", "--no-repo")
    hook, began = world.repo / ".git/hooks/post-checkout", world.root / "began"
    hook.write_text(f"#!/bin/sh\necho >>{began}; exec sleep 600\n")
    hook.chmod(0o755)
    world.gr("schedule", "add", "job", "@yearly")
    rewrite(world, seen="2020-01-01T00:00:00Z")
    world.kill()
    until(began.exists)
    world.kill()
    comes_to(world, "failed", "the daemon went down while starting it")
    assert [run.outcome for run in history(world)] == ["missed", "failed"]
    assert (began.read_text(), [*world.sessions()]) == ("\n", ["first"])


def test_old_runs_are_cleared_away_unless_they_hold_work(world):
    deeds = (
        "*-1) echo x >new;; *-2) git commit --allow-empty -m x;; *-3) echo found | tee report;; *-4) seq 99;;"
    )
    script = f"touch $TMPDIR/$GRAITH_SESSION_NAME; case $GRAITH_SESSION_NAME in {deeds} esac"
    (world.repo / ".git/info/exclude").write_text("report\n")
    world.configure(script_agent("chore", script))
    world.new("first", "--no-repo")
    world.gr("schedule", "add", "job", RARELY, "--agent", "chore")

    def run():
        world.gr("schedule", "run", "job")
        until(lambda: history(world)[-1].outcome == "finished")

    for _ in range(8):
        run()
    assert world.sessions().keys() == {"first", *(f"job-{n}" for n in (1, 2, 4, 5, 6, 7, 8))}
    assert [each["name"] for each in world.json("list", "--deleted")["sessions"]] == ["job-3"]

    world.gr("daemon", "stop")
    runs = json.loads(world.paths.schedules.read_text())["schedules"][0]["runs"]
    rewrite(world, runs=runs + [runs[-1] | {"session_id": str(n)} for n in range(MAX_HISTORY - 7)])
    run()
    assert world.sessions().keys() == {"first", "job-1", "job-2", "job-9"}
    deleted = {each["name"] for each in world.json("list", "--deleted")["sessions"]}
    assert deleted == {f"job-{n}" for n in range(3, 9)}
    assert {file.name for file in world.paths.tmp.glob("*/job-*")} == {"job-1", "job-2", "job-9"}
    world.gr("restore", "job-3")
    assert Path(world.info("job-3")["worktree_path"], "report").read_text() == "found\n"
    assert "found" in world.gr("logs", "job-3")

    world.gr("purge", "job-4")
    text = world.gr("schedule", "history", "job")
    assert "\n    found\n" in text and "\n    99\n" in text and "\n    1\n" not in text
    [whole] = world.json("schedule", "history", "job", "job-4")["runs"]
    assert whole["output"].split() == [str(n) for n in range(1, 100)]
    assert world.refused("schedule", "history", "job", "job-0")["code"] == "not_found"
    world.gr("schedule", "remove", "job")
    assert not any(world.paths.schedule_output.iterdir())


@pytest.mark.nono
def test_an_old_sandboxed_run_that_has_only_a_stash_is_kept(world):
    script = "echo x >>README; git -c user.name=a -c user.email=a@example.com stash"
    world.use_default_sandbox()
    world.configure(script_agent("chore", script))
    world.gr("schedule", "add", "job", RARELY, "--agent", "chore")
    world.gr("schedule", "run", "job")
    comes_to(world, "finished")
    world.gr("schedule", "resume", "job")  # It saves the run's end.
    [run] = json.loads(world.paths.schedules.read_text())["schedules"][0]["runs"]
    rewrite(world, runs=[run, *(run | {"session_id": str(n)} for n in range(5))])
    world.kill()
    world.gr("schedule", "run", "job")
    assert history(world)[0].kept and world.sessions()["job-1"]["sandboxed"]


def test_a_start_that_fails_is_recorded_and_a_bad_file_is_left_alone(world):
    world.new("first", "--no-repo")
    world.git("branch", "topic")
    world.gr("schedule", "add", "job", RARELY, "--base", "topic")
    world.git("branch", "-D", "topic")
    for _ in range(2):
        assert "topic" in world.refused("schedule", "run", "job")["text"]
    assert [(run.outcome, run.count, run.session_id) for run in history(world)] == [("failed", 2, None)]

    good = world.paths.schedules.read_text()
    world.paths.schedules.write_text(good[:-9])
    world.kill()
    newer, bad_line = good.replace('"version":1', '"version":2'), good.replace(RARELY, "soon")
    for code, text in ("damaged_data", good[:-9]), ("newer_data", newer), ("damaged_data", bad_line):
        world.paths.schedules.write_text(text)
        assert world.refused("schedule", "add", "other", RARELY)["code"] == code
        assert world.paths.schedules.read_text() == text
    assert "schedules.json is damaged" in world.run("doctor").stdout
    world.paths.schedules.write_text(good)
    assert world.json("schedule", "list")["schedules"][0]["last_run"]["count"] == 2
