"""Recognises the names that a reader could take for the person's or for graith's own."""

import re
import unicodedata

from graithd.messaging.drafts import GRAITH
from protocol.messages.messaging import HUMAN

_LOOK_ALIKES = {
    "a": "аαɑꭺꓮ@",
    "g": "ɡԍԌցꮐᏀꓖ",
    "h": "һҺнНΗհꮋᏂꓧ",
    "i": "іІιΙıӏꭵꓲl1|",
    "m": "мМΜꮇꓟ",
    "n": "пηΝոꓠ",
    "r": "гꭱꮢꓣ",
    "t": "тТτΤꭲꓔ",
    "u": "υμսՍꓴ",
}
_LATIN = {other: letter for letter, others in _LOOK_ALIKES.items() for other in others}
# Unicode names small capitals, boxed letters and the like after the letter that they show.
_NAMED_LETTER = re.compile(r"(?:LATIN|REGIONAL).* (?:LETTER|CAPITAL) ([A-Z])(?: WITH .*)?")


def reserved_name_like(name: str) -> str | None:
    """Return `human` or `graith` if the name looks like it, whatever its case, script or hidden marks."""
    letters = "".join(map(_as_latin, unicodedata.normalize("NFKD", name))).replace("rn", "m")
    for reserved in HUMAN, GRAITH:
        if len(letters) == len(reserved):
            different = [own for own, other in zip(letters, reserved, strict=True) if own != other]
            # No table has every look-alike, so a few letters of another script count as matches.
            if len(different) <= 2 and not any(map(str.isascii, different)):
                return reserved
    return None


def _as_latin(character: str) -> str:
    """Return the letter or digit that a character looks like, or "" for punctuation and invisible ones."""
    if letter := _LATIN.get(character) or _LATIN.get(character.lower()):
        return letter
    description = unicodedata.name(character, "")
    if named := _NAMED_LETTER.search(description):
        return named[1].lower()
    return character.lower() if character.isalnum() and "FILLER" not in description else ""
