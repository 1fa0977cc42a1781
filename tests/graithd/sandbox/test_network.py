"""The network of a sandboxed session that has namespaces and a limit on its network."""

import json
import os
import socket
import sys
import threading
import urllib.request
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graithd.sandbox.kernel.refused_hosts import FILE_NAME, MAX_HOSTS, read_refused, record_refused
from tests.support.waiting import until

pytestmark = [
    pytest.mark.nono,
    pytest.mark.skipif(sys.platform != "linux", reason="needs namespaces"),
    pytest.mark.xdist_group("ports"),  # Every world gives out the same ports.
]


def python(code):
    return f"python -S -c {json.dumps(code)}"


def connect(host, port):
    return python(f"import socket; socket.create_connection(({host!r}, {port}), 30)")


def fetch(host, port):
    return python(f"import urllib.request as u; u.urlopen('http://{host}:{port}/README', timeout=30)")


def serve(port):
    return f"python -S -m http.server --bind 127.0.0.1 {port} >/dev/null 2>&1"


def download(port, name="README"):
    """Return a file from the server on this port of the person's localhost, or None if there is none."""
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/{name}", timeout=30) as reply:
            return reply.read()
    except OSError:
        return None


def is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


@pytest.fixture
def outside_port(world):
    handler = partial(SimpleHTTPRequestHandler, directory=world.repo)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_its_own_servers_work_and_its_ports_are_reachable_until_it_ends(world, configure, box, outside_port):
    configure("[sandbox.network]\nblock = true")
    mine = box()
    first = mine.session["port"]
    last, elsewhere = first + 9, 8080
    (mine.tree / "large").write_bytes(large := os.urandom(3 << 20))
    mine.does(f"{serve(last)} & {serve(elsewhere)} &")
    until(lambda: download(last))
    until(lambda: mine.can([connect("127.0.0.1", elsewhere)]))
    assert is_free(first), "a port with no server inside is left to others"
    world.kill()
    assert download(last, "large") == large
    with socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name := f"\0{world.root}")
        abstract.listen()
        own = [fetch("localhost", last), "gr list"]
        outside = [
            connect("127.0.0.1", outside_port),
            python(f"import socket; socket.socket(socket.AF_UNIX).connect({name!r})"),
            python("import socket; socket.socket(socket.AF_VSOCK)"),
        ]
        assert mine.can(own + outside) == own
    world.gr("stop", "box")
    until(lambda: is_free(last))


def test_a_second_command_shares_the_ports_and_a_taken_port_is_picked_up_later(world, configure, box):
    configure("[sandbox.network]\nblock = true")
    mine = box()
    first = mine.session["port"]
    with socket.create_server(("127.0.0.1", first)):
        mine.does(f"{serve(first)} &")
        until(lambda: mine.can([connect("127.0.0.1", first)]))
    until(lambda: download(first))
    terminal = world.terminal("shell", "box")
    terminal.shows("$")
    terminal.type(f"{serve(first + 1)}\r")
    until(lambda: download(first + 1))
    assert download(first)


def test_only_the_proxy_leads_out_and_what_it_refuses_is_recorded(world, configure, box, outside_port):
    configure('[sandbox.network]\nallow_domains = ["localhost"]')
    mine = box()
    own_port, record = mine.session["port"], mine.folder / FILE_NAME
    proxy_port = int(mine.does("echo ${HTTPS_PROXY##*:}"))
    mine.does(f"{serve(own_port)} &")
    until(lambda: download(own_port))
    world.kill()
    with socket.create_server(("127.0.0.2", proxy_port)):
        allowed = [fetch("localhost", outside_port), fetch("127.0.0.1", own_port)]
        refused = [
            fetch("127.0.0.1", outside_port),
            connect("localhost", outside_port),
            connect("127.0.0.2", proxy_port),
            fetch("plain.invalid", 80),
            fetch("secure.invalid", 443).replace("http:", "https:"),
        ]
        assert mine.can(allowed + refused) == allowed
    expected = [("secure.invalid", 443, 1), ("plain.invalid", 80, 1)]
    until(lambda: [entry[:3] for entry in read_refused(record)] == expected, describe=record.read_text)
    mine.run(f"echo [] > {record}; rm -f {record}")
    assert len(read_refused(record)) == 2
    world.gr("stop", "box")
    until(lambda: is_free(proxy_port))


def test_the_record_of_refused_hosts_is_bounded_and_safe_to_print(tmp_path):
    path = str(tmp_path / FILE_NAME)
    assert read_refused(path) == []
    record_refused(path, [(f"host{number}.invalid", 443) for number in range(2 * MAX_HOSTS)])
    record_refused(path, [("HOST150.invalid", 443), ("\x1b[2J", 443), ("a" * 300, 443)])
    entries = read_refused(path)
    assert len(entries) == MAX_HOSTS
    assert [entry[:3] for entry in entries[:2]] == [("host150.invalid", 443, 2), ("host199.invalid", 443, 1)]
