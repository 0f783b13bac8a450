"""Text -> words, and what is known of a word. Indexes store these, so a change is a format change.

A name's *form* is its words without case and accents: `Canon iP4600 (Printer)` is
`canon ip-4600 ( printer )`. The words of one code are joined by hyphens.
"""

import html
import re
import string
import unicodedata
import zlib
from enum import IntFlag
from functools import cache
from pathlib import Path
from typing import NamedTuple

from typevec.support.memo import Memo

MARKS = ("(", ")", ",", "'s")  # these stand in a form like words
COMMON_WORDS = Path(__file__).with_name("common_words.txt")
FUNCTION_WORDS = 120  # the commonest, which tell nothing

_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i"}
_SIGNS = {"♯": "#", "[": "(", "]": ")", "、": ",", "＆": "&"} | dict.fromkeys("’ʼ`´‘", "'")
# Scripts that put no spaces between words. Each character counts as one.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\x00-\x60\x7b-\x7fα-ω{UNSPACED}]"
_WORD = re.compile(
    rf"""(?P<dotted>(?<![a-z])[a-z](?:\.[a-z](?![a-z]))+)
    | (?P<grouped>\d{{1,3}}(?:,\d{{3}})+(?!\d)) | (?P<ordinal>\d+(?:st|nd|rd|th)(?![a-z])) | \d+
    | (?P<spelt>{_LETTER}+(?:'(?!s(?![a-z])){_LETTER}+)*(?:(?:\+\+?|\#)(?![a-z\d]))?)
    | [α-ω]+ | [{UNSPACED}][\u3099\u309a]? | 's(?![a-z]) | [&(),]""",
    re.VERBOSE,
)
_PLAIN_WORD = re.compile(r'(\(?)"?([A-Za-z]+|[0-9]+)"?(\)?)(?:(,)|[.:;])?"?')
_MARK_IN_CODE = re.compile(r"-?([(),]|'s)-?")
_ESCAPE = re.compile(r"&#?\w{2,8};|.", re.DOTALL)
_UNSPELT = {"dotted": ".", "grouped": ",", "spelt": "'"}
_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx xxi xxii xxiii"
_CARDINALS = "one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_NUMERALS = {
    word: str(number)
    for words in (_ROMAN, _CARDINALS, _ORDINALS)
    for number, word in enumerate(words.split(), 1)
}
OTHER_STEMS = _NUMERALS | {"saint": "st", "mount": "mt", "fort": "ft", "grey": "gray"}
_BRITISH = re.compile(r"[ao](?=e[a-z]{2})|(?<=[a-z]{3}o)u(?=r(?:$|al|ed|hood))")
IRREGULAR = ("ae", "oe", "our", "isation")  # what a word with a British spelling holds
_FILLERS = frozenset({"the", "of", "and", "'s"})
_LEGAL_FORMS = frozenset(
    "ltd limited inc incorporated corp corporation co company plc llc llp lp gmbh ag sa nv bv "
    "spa srl pty pvt pte oy oyj ab asa kg se sarl sas".split()
)
# Words and prefixes that set a thing apart from its siblings, however common they are.
_CONTRASTS = frozenset(
    "non not no without anti ex former vice deputy assistant junior jr senior sr under "
    "north south east west northern southern eastern western central northeast northwest "
    "southeast southwest upper lower inner outer left right new old greater lesser little "
    "major minor high low long short large small men women male female boy girl youth "
    "acute chronic benign malignant primary secondary increased decreased positive negative "
    "anterior posterior superior inferior proximal distal mini pro plus max".split()
)
_PREFIX = re.compile(
    r"(?:hypo|hyper|micro|macro|intra|inter|extra|endo|exo|ecto|pre|post|sub|supra|super|infra|"
    r"brady|tachy|mono|poly|oligo|homo|hetero|uni|bi|tri|multi|hemi|semi|non|un|anti|pseudo|"
    r"dys|para|over|under|north|south|east|west)(?=[a-z]{3})"
)


class Word(NamedTuple):
    """`start` and `end` are where it stands in its text."""

    text: str
    start: int
    end: int


class Kind(IntFlag):
    FILLER = 1
    LEGAL_FORM = 2
    NUMBER = 4
    LETTER = 8
    CONTRAST = 16


KINDS = {
    word: int(kind)
    for kind, words in [
        (Kind.FILLER, _FILLERS),
        (Kind.LEGAL_FORM, _LEGAL_FORMS),
        (Kind.LETTER, string.ascii_lowercase),
        (Kind.CONTRAST, _CONTRASTS),
    ]
    for word in words
}


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character in _SIGNS:
            folded = _SIGNS[character]
        elif category == "Cf" or 0xFE00 <= code <= 0xFE0F:
            folded = ""
        elif category == "Nd":
            folded = str(unicodedata.digit(character))
        elif code < 128 or category[0] in "LNM" or 0xFF00 < code < 0xFF5F:
            parts = unicodedata.normalize("NFKD", character).casefold()
            folded = "".join(_LETTERS.get(c, c) for c in parts if not 0x300 <= ord(c) < 0x370)
        else:
            folded = " "
        self[code] = folded
        return folded


_FOLDING = _Folding()


def words_of(piece: str) -> list[Word]:
    """The words and MARKS of a piece of text that has no space in it."""
    if piece.isascii() and ";" not in piece:
        return [Word(_spelt(found), *found.span()) for found in _WORD.finditer(piece.lower())]
    folded, starts, ends = "", [], list[int]()
    for part in _ESCAPE.finditer(piece):
        own = html.unescape(part[0]).translate(_FOLDING)
        folded += own
        starts += [part.start()] * len(own)
        ends += [part.end()] * len(own)
        if ends and not own:  # an accent that stands by itself belongs to the letter before
            ends[-1] = part.end()
    return [Word(_spelt(f), starts[f.start()], ends[f.end() - 1]) for f in _WORD.finditer(folded)]


def _spelt(found: re.Match[str]) -> str:
    word, kind = found[0], found.lastgroup
    if kind:
        return word[:-2] if kind == "ordinal" else word.replace(_UNSPELT[kind], "")
    if len(word) == 1 and "α" <= word <= "ω":
        return unicodedata.name(word).split()[-1].lower().replace("lamda", "lambda")
    return "and" if word == "&" else word


def _form_of_piece(piece: str) -> str:
    if piece.isascii() and piece.isalpha():
        return piece.lower()
    if plain := _PLAIN_WORD.fullmatch(piece):  # most of the rest, and far quicker
        return " ".join(filter(None, plain.groups())).lower()
    if ";" in piece:
        words = [word.text for word in words_of(piece)]
    else:
        folded = piece.lower() if piece.isascii() else piece.translate(_FOLDING)
        words = [*map(_spelt, _WORD.finditer(folded))]
    if not any(map(str.isdigit, words)):
        return " ".join(words)
    return " ".join(" ".join(_MARK_IN_CODE.split("-".join(words))).split())


PIECE_FORMS = Memo(_form_of_piece)


def form_of(name: str) -> str:
    """A name with no word in it, such as `!!!`, is its own word."""
    form = " ".join(filter(None, map(PIECE_FORMS.__getitem__, name.split())))
    if form.strip("(), ") and form != "'s":
        return form
    return "".join(f"u{ord(character):x}" for character in name.strip()[:20])


def singular(word: str) -> str:
    if len(word) < 4 or word[-1] != "s" or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("sses", "xes", "ches", "shes")) else word[:-1]


def stem_of(word: str) -> str:
    """A number's ends in `|`, so that `1 12` and `11 2` differ when their words are joined."""
    stem = OTHER_STEMS.get(word) or singular(word)
    if stem.isdigit() and stem.isascii():
        return stem + "|"
    if any(map(stem.__contains__, IRREGULAR)):
        return _BRITISH.sub("", stem).replace("isation", "ization")
    return stem


def prefix_of(word: str) -> int:
    """A number for any prefix of contrast, whose lowest four bits are its length, or else 0."""
    found = _PREFIX.match(word)
    return len(found[0]) + (zlib.crc32(found[0].encode()) % 4096 << 4) if found else 0


@cache
def common_words() -> dict[str, int]:
    """Words that English mostly writes in lower case, each with its rank."""
    words = COMMON_WORDS.read_text("utf-8").split()
    return {word: rank for rank, word in enumerate(words)}
