"""Shells, runtimes, a server and a browser in a sandbox with no grant."""

import http.client
import shutil
import subprocess
import sys

import pytest

from tests.support.waiting import until

pytestmark = [pytest.mark.tools, pytest.mark.nono, pytest.mark.timeout(300)]

POOL = "python3 -c 'import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-1, -2])))'"
JAVA = """
import java.nio.file.*;
class App { public static void main(String[] args) throws Exception {
  Files.writeString(Path.of(System.getProperty("user.home"), ".app"), "a");
  System.out.println(Files.readString(Files.writeString(Files.createTempFile("a", ""), "from java")));
} }
"""
# Chromium would otherwise ask its maker's hosts for updates.
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
SERVE = """
echo '<p id=a></p><script>a.textContent = 6 * 7</script>' >index.html
python3 -m http.server -b 127.0.0.1 $GRAITH_PORT >/dev/null 2>&1 &
"""
BROWSE = f"""
import os
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.launch(channel="chromium", args=[{OFFLINE!r}]).new_page()
    page.goto("http://127.0.0.1:" + os.environ["GRAITH_PORT"])
    print(page.inner_text("p"))
"""
FIND_BROWSER = """
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    print(playwright.chromium.executable_path)
"""


def page_at(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/")
        return connection.getresponse().read().decode()
    except (OSError, http.client.HTTPException):
        return ""
    finally:
        connection.close()


def test_shells_and_runtimes(world, level, account, configure, box, need, write):
    need("zsh", "javac", "java", "cc")
    write(".bashrc", "export API_TOKEN=hidden\nalias gs='git status'\nalias ls=lsd\n")
    write(".zshrc", "export API_TOKEN=hidden\n")
    write("tools/bin/mine", "#!/bin/sh\necho mine\n", executable=True)
    write("sdk/include/answer.h", "int answer(void);\n")
    library = world.home / "sdk/lib/libanswer.so"
    source = write("sdk/lib/answer.c", "int answer(void) { return 42; }\n")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    world.env["PATH"] += f":{world.home}/tools/bin"
    world.env |= dict.fromkeys(["LIBRARY_PATH", "LD_LIBRARY_PATH"], str(library.parent))
    world.env |= {"CPATH": str(world.home / "sdk/include"), "CFLAGS": "-DPLUS=1"}
    world.commit(world.repo, "App.java", JAVA)
    world.commit(world.repo, "a.c", "#include <answer.h>\nint main(void) { return answer() + PLUS; }\n")
    session = box()

    shells = [f"{shell} {flags} 'mine$API_TOKEN'" for shell in ("bash", "zsh") for flags in ("-c", "-lc")]
    assert session.does("\n".join([*shells, "bash -c '. ~/.bashrc; mine'"])).split() == ["mine"] * 5
    assert session.does("zsh -c 'cat <<E\nhere\nE'") == "here"
    assert session.does('env -i PATH="$PATH" HOME="$HOME" git config user.name') == "Tester"
    assert session.does("git config --global a.b c; git config a.b") == "c"
    assert session.run("cc $CFLAGS a.c -lanswer && ./a.out") == (43, "")
    assert f"gr sandbox allow {write('notes', '')} " in session.does("gr sandbox why --path ~/notes")
    assert session.does("java App.java").endswith("from java")

    shell = world.terminal("shell", "box", env={"SHELL": shutil.which("bash")})
    shell.type("gs; ls\r")
    shell.shows("On branch")
    shell.shows("App.java")

    if level == "partial":  # It has no /dev/shm of its own.
        assert not session.can([POOL])
        configure('features = ["shm"]')
    world.gr("restart", "box")
    assert session.does(f"{POOL}; git config a.b") == "3\nc"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")
def test_a_server_is_reached_from_outside_with_the_network_blocked(world, configure, box):
    configure("network.block = true")
    session = box()
    port = int(session.does(f"{SERVE}echo $GRAITH_PORT"))
    until(lambda: "6 * 7" in page_at(port))


def test_chromium(world, level, box, pypi, need, write):
    chromium = need("chromium")
    world.commit(world.repo, "browse.py", BROWSE)
    world.commit(world.repo, "find.py", FIND_BROWSER)
    session = box()
    port = int(session.does(f"{SERVE}echo $GRAITH_PORT"))
    until(lambda: "6 * 7" in page_at(port))
    flags = "" if level == "full" else "--no-sandbox --disable-dev-shm-usage"
    dump = f"chromium --headless --disable-gpu '{OFFLINE}' {flags} --dump-dom http://127.0.0.1:{port}"
    assert '<p id="a">42</p>' in session.does(dump)

    # The system's Chromium stands in for the one that Playwright would have downloaded for the person.
    wanted = session.does("uv venv -q; uv pip install -q playwright; .venv/bin/python find.py")
    place = wanted.partition("ms-playwright/")[2]
    write(f".cache/ms-playwright/{place}", f'#!/bin/sh\nexec {chromium} "$@"\n', executable=True)
    write(f".cache/ms-playwright/{place.partition('/')[0]}/INSTALLATION_COMPLETE", "")
    cookies = write(".cache/ms-playwright/mcp-chrome-profile/Cookies", "secret")
    assert (
        box("second").does(f"{SERVE}uv venv -q; uv pip install -q playwright; .venv/bin/python browse.py")
        == "42"
    )
    assert not session.can([f"cat {cookies}"])
