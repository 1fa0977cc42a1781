"""What a sandboxed agent can and cannot send to a terminal."""

import re

from hypothesis import given
from hypothesis import strategies as st

from protocol.sandbox_filter import SandboxSplitter

HARMLESS = [
    "plain £ \x1b[1;38:2::1:2:3m\x1b[?25l\x1b(B\x1b7\x1b[2 q",
    "\x1b]0;✳ title\x07\x1b]8;id=1;https://example.invalid\x1b\\\x1b]11;?\x07\x1b]104\x07",
    "\x1b]9;4;1;50\x07\x1b]9;2 tests failed\x07\x1b]99;i=1:d=0;hi\x1b\\\x1b]777;notify;a;b\x07",
    "\x1b]7501;state=idle\x1b\\\x1b]52;c;aGk=\x07\x1bP+q544e\x1b\\\x1bP0;1q#0~~\x1b\\",
    "\x1b_Ga=T,t=d,f=100;aGk=\x1b\\\x1b_Gm=0\x1b\\\x1b]1337;File=size=2;inline=1:aGk=\x07",
]
REQUESTS = [
    *("\x1b]52;c;?\x07", "\x1b]052;;?\x1b\\", "\x1b]5522;type=read;Lg==\x1b\\", "\x1b]5113;ac=receive\x1b\\"),
    *(f"\x1b_Ga=T,{keys};L2tleQ==\x1b\\" for keys in ("t=f", "t=t", "t=s", "t=d,t=f", "f=1t=f")),
    *('\x1bP@kitty-cmd{"cmd":"ls"}\x1b\\', "\x1bP1000p", "\x1b]9;7;calc\x07", "\x1b]7;file:///\x07"),
    *("\x1b]1337;RequestUpload=format=tgz\x07", "\x1b]1337;File=name=eA==:aGk=\x07"),
    *("\x1b]1337;File=inline=1;inline=0:aGk=\x07", "\x1b]1337;SetBackgroundImageFile=eA==\x07"),
    *(
        "\x1bPtmux;\x1b\x1b]52;c;?\x07\x1b\\",
        "\x1bP\x1b]52;c;?\x07\x1b\\",
        "\x1bPtmux;\x1b\x1b_Gt=f;eA==\x1b\x1b\\\x1b\\",
    ),
    *("\x9d52;c;?\x9c", "\x1b\n]52;c;?\x07", "\x1b\x1b[c]52;c;?\x07", "\x1b]5\n2;c;?\x07"),
]
STRING_START = re.compile(rb"\x1b(?![5\\\[])|\xc2[\x80-\x9f]")


def filtered(data, size):
    splitter = SandboxSplitter()
    return b"".join(splitter.feed(data[at : at + size]) for at in range(0, len(data), size))


def test_harmless_output_passes_and_requests_do_not_however_they_are_cut():
    for size in 1, 3, 1000:
        for text in HARMLESS:
            assert filtered(text.encode(), size) == text.encode()
        for text in REQUESTS:
            assert not STRING_START.search(filtered(f"{text}\x18".encode(), size)), text


@given(st.lists(st.sampled_from([b"\x1b", b"]", b"_", b"\\", b"\a", b"\xc2", b"\x9d", b"52;c;?", b"\n"])))
def test_dropping_one_sequence_never_joins_its_neighbours_into_another(pieces):
    for size in 1, 1000:
        assert not STRING_START.search(filtered(b"".join(pieces), size))
