"""The list of error codes holds what the code raises, and no more. mypy checks the other direction."""

import re
from pathlib import Path

import protocol
from protocol.error_codes import error_meanings
from protocol.frames import FrameDecoder
from protocol.messages import Error, decode, encode

ROOT = Path(protocol.__file__).parent.parent


def raised_codes() -> set[str]:
    """Return the codes that the source passes to `GraithError` or to a subclass of it."""
    files = [file for package in ("gr", "graithd", "protocol") for file in (ROOT / package).rglob("*.py")]
    source = "".join(file.read_text() for file in files)
    makers = "|".join(["GraithError", "__init__", *re.findall(r"class (\w+)\(GraithError\)", source)])
    calls = re.findall(rf'(?:{makers})\(\s*"(\w+)"(?: if .*? else "(\w+)")?', source)
    return {code for codes in calls for code in codes}


def test_every_listed_code_is_raised_somewhere():
    assert error_meanings().keys() - raised_codes() == set()


def test_codes_are_in_alphabetical_order_and_each_has_a_sentence():
    meanings = error_meanings()
    assert list(meanings) == sorted(meanings) and "not_found" in meanings
    assert all(meaning.endswith(".") for meaning in meanings.values())


def test_a_code_that_only_a_newer_peer_knows_is_passed_on():
    [(_, payload)] = FrameDecoder().feed(encode(Error("from_the_future", "it broke", "mend it")))
    message = decode(payload)
    assert isinstance(message, Error)
    error = message.exception()
    assert (str(error.code), str(error), error.exit_code) == ("from_the_future", "it broke: mend it", 1)
