import asyncio
import contextlib
import difflib
import os
import re
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.agent.tools.hunks import patched
from gr.agent.tools.patches import parse_patch
from gr.agent.tools.web import fetch, is_public
from protocol.errors import GraithError
from tests.gr.agent.conftest import bash, call, edit, read, write
from tests.support.waiting import alive


def test_read_numbers_lines_and_goes_on_where_it_stopped(agent):
    agent.write("saved.txt", "\ufeffone\r\n\r\ntwo\x0cthree\r\n")
    agent.write("long.txt", "".join(f"line {n}\n" for n in range(1, 3001)))
    agent.write("empty", "")
    agent.write("binary", b"\0\1")
    os.mkfifo(agent.repo / "pipe")
    calls = [read("saved.txt"), read("long.txt", limit=2), read("long.txt", offset=3000), read("empty")]
    saved, first, last, empty, *errors = agent.results([*calls, *map(read, ["binary", "pipe", ".", "none"])])
    assert saved == "1\tone\n2\t\n3\ttwo\x0cthree"
    assert first == "1\tline 1\n2\tline 2\n[The file has 3000 lines. Go on with offset 3.]"
    assert (last, empty) == ("3000\tline 3000", "[The file has 0 lines.]")
    for error, cause in zip(
        errors, ["neither UTF-8", "not a regular", "a folder", "No such file"], strict=True
    ):
        assert cause in error


def test_edits_keep_line_ends_the_bom_the_mode_and_links(agent):
    windows, mixed = agent.write("win", "\ufeffa\r\nb\r\n"), agent.write("mixed", b"a\r\nb\n\xe9\nc")
    whole = agent.write("whole", "\ufeffold\r\n")
    windows.chmod(0o751)
    (agent.repo / "link").symlink_to("win")
    calls = [
        edit("link", "a\nb", "\\1\nx\ny"),
        edit("mixed", "c", "d\ne"),
        read("whole"),
        write("whole", "1\n2\n"),
    ]
    agent.results([*calls, write("deep/er/new", "é\n")])
    assert windows.read_bytes() == "\ufeff\\1\r\nx\r\ny\r\n".encode()
    assert mixed.read_bytes() == b"a\r\nb\n\xe9\nd\ne"
    assert whole.read_bytes() == "\ufeff1\r\n2\r\n".encode()
    assert (agent.repo / "deep/er/new").read_text() == "é\n"
    assert windows.stat().st_mode & 0o777 == 0o751 and (agent.repo / "link").is_symlink()


def test_an_edit_that_could_lose_something_is_refused(agent, models):
    file = agent.write("a", "x = 1\nx = 1\n\ty = 2\n")
    batch = call("BatchEdit", edits=[edit("README", "text", "new").arguments, edit("a", "z", "").arguments])
    unread, twice, spaced, batched = agent.results(
        [write("a"), edit("a", "x", "y"), edit("a", "  y = 2", ""), batch]
    )
    assert "have not read it" in unread and "2 times" in twice and "other whitespace" in spaced
    assert "edit 2" in batched and (agent.repo / "README").read_text() == "text\n"

    agent.results(read("a"), edit("a", "x", "w", replace_all=True), edit("a", "y", "z"))
    assert file.read_text() == "w = 1\nw = 1\n\tz = 2\n"
    file.write_text("z = theirs\n")
    models.play([edit("a", "z", "q"), write("a")])
    agent.ask("--continue", "--allowed-tools", "*")
    assert all("changed since you read it" in each for each in models.turns[-1].texts("result")[-2:])
    assert file.read_text() == "z = theirs\n"


@pytest.mark.parametrize(
    "patch",
    [
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ two\n same\n-old\n+new\n"
        "*** Add File: c\n+made\n*** Delete File: README\n*** End Patch\n",
        "diff --git a/a b/b\nrename from a\nrename to b\nindex 1..2\n"
        "--- a/a\n+++ b/b\n@@ -6,9 +6,9 @@\n same\n"
        "-old\n+new\n--- /dev/null\n+++ b/c\n@@ -0,0 +1 @@\n+made\n"
        "--- a/README\n+++ /dev/null\n@@ -1 +0,0 @@\n-text\n",
    ],
    ids=["enveloped", "unified"],
)
def test_a_patch_is_applied_whole_or_not_at_all(agent, patch):
    agent.write("a", "one\r\nsame\r\nold\r\ntwo\r\nsame\r\nold\r\n").chmod(0o755)
    unfit = call("ApplyPatch", patch=patch.replace("-old", "-other"))
    failed, before, done = agent.results(unfit, bash("ls"), call("ApplyPatch", patch=patch))
    assert "hunk 1 does not fit a" in failed and before == "README\na"
    assert done == "Deleted a\nCreated b\nCreated c\nDeleted README"
    assert (agent.repo / "b").read_bytes() == b"one\r\nsame\r\nold\r\ntwo\r\nsame\r\nnew\r\n"
    assert (agent.repo / "c").read_text() == "made\n" and os.access(agent.repo / "b", os.X_OK)


LINES = st.lists(
    st.sampled_from(["a\n", "b\n", "\n", " c\n", "-- d\n", "++ e\n", "@@\n", "\\\n"]), max_size=12
)


@given(LINES, LINES, st.integers(0, 3))
def test_any_unified_diff_applies(before, after, context):
    if before != after:
        [patch] = parse_patch("".join(difflib.unified_diff(before, after, "f", "f", n=context)))
        assert patched("".join(before), patch, "\n") == "".join(after)


def test_a_patch_can_add_and_remove_the_last_newline():
    head, mark = "--- f\n+++ f\n@@ -1 +1 @@\n", "\\ No newline at end of file\n"
    assert patched("a", *parse_patch(f"{head}-a\n{mark}+a\n"), "\n") == "a\n"
    assert patched("a\n", *parse_patch(f"{head}-a\n+a\n{mark}"), "\n") == "a"
    assert patched("a", *parse_patch(f"{head}-a\n+b\n"), "\n") == "b"


def test_searches_pass_over_what_git_ignores(agent):
    agent.write(".gitignore", "build/\n")
    for name in "src/a.py", "src/deep/b.ts", "build/c.py", "app/[id].tsx":
        agent.write(name, "first\r\nneedle\r\nlast\r\n")
    patterns = "*.py", "src/**/*.{py,ts}", "app/[id].tsx", f"{agent.repo}/src/*"
    globs = [*(call("Glob", pattern=each) for each in patterns), call("Glob", pattern="*", path="build")]
    assert agent.results(globs) == [
        "src/a.py",
        "src/a.py\nsrc/deep/b.ts",
        "app/[id].tsx",
        "src/a.py",
        "build/c.py",
    ]
    near, files, capped, bad = agent.results(
        [
            call("Grep", pattern="^NEEDLE$", ignore_case=True, glob="*.py", context=1),
            call("Grep", pattern="needle", path="src", output_mode="files_with_matches"),
            call("Grep", pattern="needle|last", path="src/a.py", limit=1),
            call("Grep", pattern="("),
        ]
    )
    assert near == "src/a.py-1-first\nsrc/a.py:2:needle\nsrc/a.py-3-last"
    assert files == "src/a.py\nsrc/deep/b.ts"
    assert capped.startswith("src/a.py:2:needle\n[Only the first 1") and "not a regular expression" in bad


@pytest.mark.skipif(sys.platform != "linux", reason="it needs setsid and /proc")
def test_a_timeout_ends_the_whole_tree(agent):
    stubborn = "trap '' TERM; echo $$ >> pids; exec sleep 300"
    script = f'echo begun; (setsid sh -c "{stubborn}" &); env -i sh -c "{stubborn}" & sleep 300'
    timed_out, pids = agent.results(
        bash(script.replace("$$", r"\$\$"), timeout=1), bash("xargs -I% cat /proc/%/stat < pids")
    )
    assert "begun" in timed_out and "Timed out after 1 s" in timed_out
    assert pids.count("No such file") + pids.count(") Z ") == 2


def test_a_commands_output_is_bounded_and_can_be_paged(agent):
    def page(asked):
        id, offset = re.search(r"id (\w+), offset (\d+)", asked.texts("result")[-1]).groups()
        return call("ReadOutput", id=id, offset=int(offset))

    messy = bash(r"printf '\e[31mred\e[0m\n10%%\r100%%\r\n\xff'; cat; exit 3")
    cleaned, cut, paged = agent.results(messy, bash("seq 2000000"), page)
    assert "red\\n100%\\n" in cleaned and "Exit code 3" in cleaned
    assert cut.startswith("1\n2\n") and cut.endswith("\n2000000") and len(cut) < 25_000
    assert (cut.partition("\n[")[0] + paged).split()[:4000] == [str(n) for n in range(1, 4001)]


def test_background_jobs_run_on_and_end_with_the_agent(agent):
    server = bash("echo up; touch up; sleep 300", run_in_background=True)
    _, _, running, stopped, _, finished, left = agent.results(
        *(server, bash("until [ -e up ]; do sleep 0.01; done"), call("ReadOutput", id="job1")),
        *(call("StopJob", id="job1"), bash("echo done", run_in_background=True)),
        *(call("ReadOutput", id="job2", wait=60), bash("env -i sleep 300 & echo $!")),
    )
    assert (running, stopped, finished) == ("up\nStill running.", "Ended.", "done\nExit code 0")
    assert not alive(int(left))


def test_calls_that_only_read_run_together_and_others_in_order(agent):
    os.mkfifo(pipe := agent.repo / "pipe")
    os.mkfifo(other := agent.repo / "other")

    def feed():  # The first call gets its input only once the second is running.
        other.write_text("second")
        pipe.write_text("first")

    threading.Thread(target=feed, daemon=True).start()
    calls = [bash("cat pipe", timeout=20), bash("cat other"), bash("sleep 0.1; echo 1 > n"), read("n")]
    assert agent.results(calls) == ["first", "second", "(No output.)", "1\t1"]


@pytest.fixture
def site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, self.headers["Host"]))
            target = self.path.partition("?to=")[2]
            self.send_response(302 if target else 200)
            self.send_header(
                *(("Location", target) if target else ("Content-Type", "text/html; charset=latin-1"))
            )
            self.end_headers()
            self.wfile.write(b"<script>bad()</script><h1>Caf\xe9</h1><p>See <a href='/x'>this</a>.")

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_only_public_addresses_are_fetched_also_after_a_redirect(agent, site):
    # The test's own server is the proxy, so nothing is sent to this address.
    agent.world.env |= {"http_proxy": site.url, "no_proxy": "127.0.0.1"}
    public, port = "http://93.184.216.34", site.server_port
    private = [site.url, f"http://localhost:{port}", f"http://2130706433:{port}", f"{public}/?to={site.url}"]
    urls = [f"{public}/?to=/page", "file:///etc/hostname", *private]
    page, file, *refused = agent.results([call("WebFetch", url=url) for url in urls])
    assert page == f"200 OK from {public}/page\n\n# Café\n\nSee [this](/x)."
    assert "not an http" in file and all("not a public address" in each for each in refused)
    assert {host for _, host in site.asked} == {"93.184.216.34"}


def test_the_address_that_was_checked_is_the_one_that_is_used(site, own_environment, monkeypatch):
    names, look_up = [], socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *args, **options: names.append(host) or look_up("127.0.0.1", *args, **options),
    )
    url = f"http://site.test:{site.server_port}/"
    assert "# Café" in asyncio.run(fetch(url, lambda host: None, lambda address: True)).text
    assert names.count("site.test") == 1 and site.asked == [("/", f"site.test:{site.server_port}")]
    with pytest.raises(GraithError, match="redirects more than 5"):
        asyncio.run(fetch(url + "?to=/" * 9, lambda host: None, lambda address: True))


def test_which_addresses_are_public():
    private = "10.0.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fe80::1%lo fd00::1"
    assert not any(map(is_public, [*private.split(), "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::1"]))
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))


def test_what_git_writes_is_applied_as_git_would(agent):
    git, long = agent.world.git, "".join(f"line {n}\n" for n in range(20))
    for name in "source", "old name", "run.sh", "café":
        agent.write(name, long + name)
    git("add", ".")
    git("commit", "-m", "Before")
    agent.write("copy", long + "source\nmore\n")
    agent.write("pkg/__init__.py", "")
    agent.write("café", long + "changed\n")
    agent.write("tool", "#!/bin/sh\n").chmod(0o755)
    (agent.repo / "run.sh").chmod(0o755)
    git("mv", "old name", "new name")
    git("rm", "README")
    git("add", ".")
    git("commit", "-m", "After")
    wanted, patch = git("rev-parse", "HEAD^{tree}"), git("format-patch", "-1", "-C", "-C", "--stdout")
    git("reset", "--hard", "HEAD^")
    assert "copy from" in patch and "rename from" in patch
    agent.results(call("ApplyPatch", patch=patch))
    git("add", ".")
    assert git("write-tree") == wanted


CLASSES = "class UserList:\n  x \nclass User:\n  x \n}\n}\n"


@pytest.mark.parametrize(
    ("hunks", "expected"),
    [
        ("@@ class User\n-  x\n+  y\n\n", "class UserList:\n  x \nclass User:\n  y\n}\n}\n"),
        ("@@ class User:\n@@ x\n+z\n", "class UserList:\n  x \nclass User:\n  x \nz\n}\n}\n"),
        ("@@\n }\n+z\n*** End of File\n", f"{CLASSES}z\n"),
        ("@@ class Missing\n+z\n", None),
        ("@@\n-  x \n", None),
    ],
)
def test_a_hunk_goes_where_it_is_meant_or_nowhere(hunks, expected):
    [patch] = parse_patch(
        f"apply_patch <<'END'\n*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch\nEND"
    )
    with contextlib.nullcontext() if expected else pytest.raises(GraithError, match="does not fit"):
        assert patched(CLASSES, patch, "\n") == expected


def test_no_patch_or_write_takes_more_than_it_says(agent):
    three, latin = agent.write("three", "1\n2\n3\n"), agent.write("latin", b"caf\xe9\n")
    clash = (
        "*** Begin Patch\n*** Delete File: three\n*** Add File: d\n+a\n*** Add File: d/e\n+b\n*** End Patch"
    )
    patches = (
        "--- a/three\n+++ /dev/null\n@@ -1 +0,0 @@\n-1",
        clash,
        "--- three\n+++ three.new\n@@ -1 +1 @@\n-1\n+0",
    )
    calls = [call("ApplyPatch", patch=patch) for patch in patches]
    partial, clashing, _, _, lossy = agent.results(
        [*calls, read("latin"), write("latin", "caf\ufffd\nmore\n")]
    )
    assert "more lines" in partial and "both a file and a folder" in clashing and "not UTF-8" in lossy
    assert (three.read_text(), latin.read_bytes()) == ("0\n2\n3\n", b"caf\xe9\n")


def test_grep_takes_globs_and_patterns_as_models_write_them(agent):
    agent.write(".gitignore", "build/\n")
    for name in "src/a.py", "b.ts", "build/c.py":
        agent.write(name, f"one\ntwo\n{' ' * 500}far\n")
    cases = [
        ({"glob": ""}, "b.ts src/a.py"),
        ({"glob": "!*.ts"}, "src/a.py"),
        ({"glob": "*.py,*.{js,{ts,tsx}}"}, "b.ts src/a.py"),
        ({"path": "src", "glob": "src/**/*.py"}, "src/a.py"),
        ({"glob": "build/**"}, "build/c.py"),
        ({"glob": f"{agent.repo}/src/", "pattern": "ONE\\ntwo", "-i": True, "-n": True}, "src/a.py"),
        ({"pattern": r"one\s+two"}, "No matches."),
    ]
    calls = [
        call("Grep", **{"pattern": "two", "output_mode": "files_with_matches"} | each) for each, _ in cases
    ]
    *found, far = agent.results([*calls, call("Grep", pattern="far", path="b.ts")])
    assert [" ".join(each.split()) for each in found] == [expected for _, expected in cases]
    assert far.startswith("b.ts:3:[…]") and far.endswith("far")
