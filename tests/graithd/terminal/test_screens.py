"""Tests the screen models, the repaint and the relay by what a terminal would then show."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graithd.terminal.layout import Layout
from graithd.terminal.paint import Painter
from graithd.terminal.relay import Relay
from graithd.terminal.screen import Cell
from graithd.terminal.screen_choice import screen_factory
from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size
from protocol.splitter import MAX_STRING_BYTES, Splitter
from tests.support.chunks import chunkings

SIZE = Size(10, 5)
BAR = b"\x1b[7mBAR\x1b[0m"
MODES = 1, 6, 7, 25, 66, 1000, 1002, 1004, 1006, 2004

_ROW = st.integers(0, 7)
_TEXT = st.sampled_from(
    ["a", "word ", "0123456789", "e\u0301", "修复", "\r\n", "\r\n\r\n\r\n", "\n", "\r", "\b", "\t"]
)
_FIXED = [
    *(
        "[31m",
        "[1;44m",
        "[38;2;1;2;3m",
        "[38;5;200;4m",
        "[m",
        "[J",
        "[1J",
        "[2J",
        "[K",
        "[1K",
        "[2X",
        "[P",
        "[@",
    ),
    *(
        "[L",
        "[M",
        "[S",
        "[T",
        "[A",
        "[9A",
        "[B",
        "[9B",
        "[3C",
        "[D",
        "[E",
        "[F",
        "[2e",
        "[H",
        "[r",
        "D",
        "E",
        "M",
    ),
    *(
        "[?1049h",
        "[?1049l",
        "[?25l",
        "[?25h",
        "[?2004h",
        "[?1002;1006h",
        "[?1002l",
        "[?1h",
        "=",
        "[?7l",
        "[?7h",
    ),
    *(
        "[>5u",
        "[>4;2m",
        "[5 q",
        "]2;title\x07",
        "[6n",
        "[c",
        "[?u",
        "]11;?\x1b\\",
        "[?2048h",
        "c",
        "[?6h",
        "[?6l",
    ),
    *("(0q\x1b(B", "7\x1b[9;1Hx\x1b8", "]8;;http://example.com\x1b\\link\x1b]8;;\x1b\\"),
]
_SEQUENCE = st.one_of(
    st.sampled_from(_FIXED),
    st.builds("[{};{}H".format, _ROW, st.integers(0, 12)),
    st.builds("[{}d".format, _ROW),
    st.builds("[{};{}r".format, _ROW, _ROW),
).map("\x1b".__add__)
OUTPUT = st.lists(_TEXT | _SEQUENCE, max_size=25).map(lambda parts: "".join(parts).encode())


def visible(cell):
    """Return how a cell looks. A space, an erased cell and the filler beside a wide character look alike."""
    return cell._replace(text=cell.text or " ") if cell.width else Cell(" ")


def appearance(screen, offset=0):
    x, y, pending_wrap = screen.cursor
    return {
        "rows": [[visible(cell) for cell in screen.row(row + offset)[0]] for row in range(SIZE.rows)],
        "cursor": (x, y - offset, pending_wrap),
        "region": tuple(row - offset for row in screen.region),
        "modes": [mode for mode in MODES if screen.mode(mode)],
        "state": (screen.on_alt, screen.kitty_flags, screen.pen(), screen.settings()),
    }


@pytest.fixture(scope="module")
def ghostty():
    pytest.importorskip("pyghostty")
    return screen_factory("ghostty")


@given(OUTPUT)
def test_repaint_gives_the_same_screens_modes_and_history(make_screen, output):
    direct, viewer = make_screen(SIZE, 100), make_screen(SIZE, 100)
    direct.feed(output)
    viewer.feed(b"\x1b[?1049h\x1b[?1003h\x1b[>3u\x1b[2;3r\x1b[45manother session")
    viewer.reply = lambda reply: pytest.fail(f"the repaint asked for {reply}")
    viewer.feed(Painter(direct, Layout(SIZE)).everything(None))
    assert appearance(viewer) == appearance(direct)
    assert viewer.primary().text() == direct.primary().text()
    assert "".join(viewer.lines()).replace(" ", "") == "".join(direct.lines()).replace(" ", "")


@pytest.mark.parametrize("bar", ["bottom", "top", None])
@given(before=OUTPUT, after=OUTPUT, data=st.data())
def test_viewer_sees_what_a_direct_run_shows_under_any_chunking(ghostty, bar, before, after, data):
    layout, line = Layout(SIZE, bar), BAR if bar else b""
    direct, model = ghostty(SIZE, 100), ghostty(SIZE, 100)
    viewer = ghostty(Size(SIZE.cols, layout.height), 100)
    viewer.reply = lambda reply: pytest.fail(f"the viewer was asked for {reply} too")
    direct.feed(before + after)
    model.feed(before)
    viewer.feed(Painter(model, layout).everything(None, line))
    relay, splitter = Relay(model, layout, line), Splitter()
    for chunk in data.draw(chunkings(after)):
        viewer.feed(relay.translate(splitter.feed(chunk)))
        relay.catch_up()
    assert appearance(viewer, layout.offset) == appearance(model) == appearance(direct)
    if bar:
        assert viewer.text()[layout.bar_row - 1] == "BAR"
    assert not any("BAR" in row for row in viewer.history().decode().split("\n"))


@given(OUTPUT, st.data())
def test_splitter_loses_nothing_and_cuts_only_between_sequences(ghostty, output, data):
    splitter, screen, passed = Splitter(), ghostty(SIZE, 0), b""
    for chunk in data.draw(chunkings(output)):
        whole = splitter.feed(chunk)
        screen.feed(whole)
        passed += whole
        assert screen._terminal.get("vt_ground", "bool")
        whole.decode()
    assert passed == output


@pytest.mark.parametrize(
    ("start", "filler", "end"), [(b"]52;", b"x", b"\x07"), (b"Pq", b"\x07", b"\x1b\\"), (b"[", b"1;", b"m")]
)
def test_splitter_drops_a_sequence_past_its_limit(make_screen, start, filler, end):
    splitter, screen = Splitter(), make_screen(SIZE, 0)
    for chunk in [b"\x1b" + start, *[filler * (1 << 16)] * 140, end + b"after"]:
        screen.feed(splitter.feed(chunk))
        assert len(splitter.held) < MAX_STRING_BYTES + (1 << 17)
    assert (screen.lines(), screen.pen()) == (["after"], b"")


def test_unknown_sgr_codes_are_not_stored(make_screen):
    screen = make_screen(SIZE, 0)
    screen.feed(b"".join(b"\x1b[%d:%sm" % (code, b"1" * 200) for code in range(60, 90)) + b"\x1b[31m")
    assert screen.pen() == b"\x1b[0;31m"


_NOISE = st.binary(max_size=4) | st.sampled_from(
    [
        *(
            b"\x1b",
            b"\x1b[",
            b"\x1b[?",
            b"\x1b[>",
            b"\x1b]",
            b"\x1bP",
            b"\x1b_G",
            b";",
            b":",
            b"0",
            b"2",
            b"38",
            b"9" * 5000,
        ),
        *(
            b"\x1b[?40h\x1b[?3h",
            b"\x1b[?69h\x1b[3;5s",
            b"\x1b#8",
            b"\x1b[!p",
            b"\x1b[?47h",
            b"\x1b[4h",
            b"\x1b[3J",
            b"\x1b8",
        ),
        *(bytes([final]) for final in range(0x40, 0x7F)),
        "👩‍👩‍👧❤️\U0010ffff".encode(),
    ]
)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(_NOISE | OUTPUT, max_size=12).map(b"".join)
        | st.builds(Size, st.integers(2, 12), st.integers(1, 6))
    )
)
def test_no_output_or_resize_makes_a_model_raise(make_screen, steps):
    screen, splitter = make_screen(SIZE, 20), Splitter()
    mark = screen.mark()
    for step in steps:
        if isinstance(step, Size):
            screen.resize(step)
            continue
        relay = Relay(screen, Layout(screen.size, "bottom"), BAR)
        relay.translate(splitter.feed(step))
        relay.catch_up()
        Painter(screen, Layout(Size(4, 2), "top")).everything(mark, BAR)
    screen.lines(mark)
    assert len(screen.text()) == screen.size.rows


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("[6n", "[2;3R"),
        ("[?6n", "[?2;3R"),
        ("[5n", "[0n"),
        ("[c", "[?62;22c"),
        ("[?u", "[?5u"),
        ("[?4m", "[>4;2m"),
        ("[?2004$p", "[?2004;1$y"),
        ("[4$p", "[4;2$y"),
        ("[06n", "[2;3R"),
        ("[18t", "[8;5;10t"),
        ("[?996n", "[?997;2n"),
        ("]11;?\x07", "]11;rgb:ffff/fefe/fdfd\x07"),
        ("]4;1;?\x1b\\", "]4;1;rgb:0101/0202/0303\x1b\\"),
    ],
)
def test_query_is_answered_once_and_kept_from_the_viewer(make_screen, query, answer):
    screen, replies = make_screen(SIZE, 0), []
    screen.set_colors(Colors((0, 0, 0), (255, 254, 253), {1: (1, 2, 3)}))
    screen.feed(b"\x1b[2;3H\x1b[>5u\x1b[>4;2m\x1b[?2004h")
    screen.reply = replies.append
    relay = Relay(screen, Layout(SIZE), b"")
    assert relay.translate(f"\x1b{query}after".encode()) == b"after"
    relay.catch_up()
    assert replies == [f"\x1b{answer}".encode()]


def test_clipboard_links_and_notifications_pass_through(make_screen):
    output = b"\x1b]52;c;eA==\x07\x1b]52;c;?\x07\x1b]8;;http://a/?b\x1b\\x\x1b]8;;\x1b\\\x1b]9;done\x07\x07\x1b[31m"
    assert Relay(make_screen(SIZE, 0), Layout(SIZE, "bottom"), BAR).translate(output) == output


def test_history_since_a_mark_also_one_made_on_the_alt_screen(make_screen):
    screen = make_screen(SIZE, 100)
    screen.feed(b"".join(b"%d\r\n" % n for n in range(7)))
    early = screen.mark()
    screen.feed(b"\r\n\x1b[?1049hfull")
    late = screen.mark()
    plain = lambda mark: screen.history(mark).replace(b"\x1b[0m", b"")  # noqa: E731
    assert (plain(early), plain(late)) == (b"3\r\n", b"")
    screen.feed(b"\x1b[?1049l" + b"\r\n" * 5)
    assert plain(late) == b"4\r\n5\r\n6\r\n\r\n\r\n"


def test_pyte_agrees_with_ghostty_on_what_its_own_parser_gets_wrong(ghostty):
    output = "\x1b[?4m\x1b[>4;2m\x1b[<u\x1b[=1;1u\x1bP+q54\x1b\\\x1b_x\x1b\\"
    output += "\x1b[4:3;38;5;200ma\x1b[2b\x1b[24m\x1b[s"
    output += "\r\n❤\ufe0fafter\x1b[T\x1b[S\x1b[uz\x1b[?1049h\x1b[44m\x1b[2J\x1b[?1049l\x1b[4;10H修"
    screens = [make(SIZE, 100) for make in (ghostty, screen_factory("pyte"))]
    for screen in screens:
        screen.feed(output.encode())
    assert screens[0].text() == screens[1].text() == ["aaaz", "❤\ufe0fafter", "", "", "修"]
    assert [screen.row(0)[0][3].sgr for screen in screens] == ["38;5;200"] * 2
