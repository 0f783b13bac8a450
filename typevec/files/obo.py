"""An OBO file's terms, parsed a stanza at a time."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import fastobo

from typevec.errors import InputError
from typevec.files import terms
from typevec.files.terms import OBO_PURL, Fact, Term

# A tag's role, and the property of fastobo's clause that has its value
_TAGS = {
    "name": ("name", "name"),
    "def": ("definition", "definition"),
    "is_a": ("parent", "term"),
    "alt_id": ("same_as", "alt_id"),
    "equivalent_to": ("same_as", "term"),
    "replaced_by": ("replaced_by", "term"),
    "namespace": ("namespace", "namespace"),
}
# fastobo reads strict OBO 1.4, which published files often break in lines that are not needed here.
_NEEDED = re.compile(
    rf"({'|'.join(_TAGS)}|id|is_obsolete|(\w+_)?synonym):"
    r'|xref:\s*\S*[^\s:](\s+["{!]|$)|property_value:\s*\S+[:#]exactMatch\s'
)
_SYNONYM_BEFORE_1_4 = re.compile(
    r'^(?:(exact|narrow|related|broad)_)?synonym:\s*("(?:\\.|[^"\\])*")\s*(?:\[.*)?$'
)
_SOURCES = re.compile(r'^((?:def|synonym):\s*"(?:\\.|[^"\\])*"[^\[!{]*).*')
_HEADING = re.compile(r"\[(\w+)]\s*(!.*)?")
_ID_SPACE = re.compile(r"idspace:\s*(\S+)\s+(\S+)")

Line = tuple[int, str]


def read(lines: Iterable[str], language: str | None) -> Iterator[tuple[int, Any]]:
    """A term's row is the line where its stanza starts."""
    found: dict[str, Term] = {}
    addresses: dict[str, str] = {}
    has_bad_terms = False
    for row, kind, stanza in _stanzas(lines):
        if not kind:
            addresses |= {own[1]: own[2] for _, line in stanza if (own := _ID_SPACE.match(line))}
        elif kind == "Term":
            try:
                frame = _frame(stanza)
            except InputError as error:
                has_bad_terms = True
                yield row, error
                continue
            term_id = _text(frame.id)
            term = found.setdefault(term_id, Term(row, _url(frame.id, addresses)))
            term.facts += (fact for clause in frame for fact in _facts(clause) if fact[1])
    if found or not has_bad_terms:  # that there is no term would hide why
        yield from terms.rows(found, language)


def _stanzas(lines: Iterable[str]) -> Iterator[tuple[int, str, list[Line]]]:
    """The first is the header, whose kind is empty."""
    row, kind = 1, ""
    stanza: list[Line] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if heading := _HEADING.fullmatch(line):
            yield row, kind, stanza
            row, kind, stanza = number, heading[1], []
        elif (_NEEDED if kind else _ID_SPACE).match(line):
            stanza.append((number, line))
    yield row, kind, stanza


def _frame(stanza: list[Line]) -> Any:
    stanza = sorted(stanza, key=lambda line: not line[1].startswith("id:"))
    lines = [_strict(line) for _, line in stanza]
    if not lines or not lines[0].startswith("id:"):
        raise InputError("the term has no id", lines)
    try:
        return fastobo.loads("\n".join(["[Term]", *lines, ""]), threads=1)[0]
    except SyntaxError as error:
        number, line = stanza[min((error.lineno or 2) - 2, len(stanza) - 1)]
        raise InputError(f"line {number} ({line!r:.80}) is not OBO: {error.msg}", lines) from None


def _strict(line: str) -> str:
    """With a synonym's scope where OBO 1.4 has it, and with no sources, which are often free text."""
    line = _SYNONYM_BEFORE_1_4.sub(
        lambda old: f"synonym: {old[2]} {(old[1] or 'related').upper()}", line
    )
    return _SOURCES.sub(r"\1 []", line)


def _facts(clause: Any) -> Iterator[Fact]:
    tag = clause.raw_tag()
    if tag in _TAGS:
        role, own = _TAGS[tag]
        yield role, _text(getattr(clause, own)), ""
    elif tag == "synonym":
        yield clause.synonym.scope.lower(), _text(clause.synonym.desc), ""
    elif tag == "xref":
        yield "xref", _text(clause.xref.id), ""
    elif tag == "property_value":
        yield "same_as", terms.short_id(_text(clause.property_value.value)), ""
    elif tag == "is_obsolete" and clause.obsolete:
        yield "obsolete", "true", ""


def _text(value: Any) -> str:
    """An id as text would keep its backslashes."""
    if isinstance(value, fastobo.id.PrefixedIdent):
        return f"{value.prefix}:{value.local}"
    return str(value).strip()


def _url(term_id: Any, addresses: dict[str, str]) -> str:
    if isinstance(term_id, fastobo.id.PrefixedIdent):
        return addresses.get(term_id.prefix, f"{OBO_PURL}{term_id.prefix}_") + term_id.local
    return str(term_id) if isinstance(term_id, fastobo.id.Url) else ""
