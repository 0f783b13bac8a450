"""What an ontology of any format says of its terms -> a row for each term that is in use."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from typevec.errors import InputError

log = logging.getLogger(__name__)

OBO_PURL = "http://purl.obolibrary.org/obo/"
SCOPES = ("exact", "narrow", "related", "broad")
_PURL = re.compile(rf"{re.escape(OBO_PURL)}([A-Za-z][A-Za-z0-9_]*?)_([^_/#]+)")
_CITATIONS = ("pmid:", "pmcid:", "doi:", "isbn:", "url:", "http:", "https:")

Fact = tuple[str, str, str]  # a role, its value, and the value's language or ""


@dataclass(slots=True)
class Term:
    """The roles of its facts are `name`, `label` (a second choice of name), each of SCOPES,
    `definition`, `comment`, `parent`, `same_as`, `xref`, `namespace`, `notation`, `obsolete` and
    `replaced_by`.
    """

    row: int
    url: str = ""
    facts: list[Fact] = field(default_factory=list)

    def values(self, *roles: str) -> list[str]:
        return [value for role in roles for own, value, _ in self.facts if own == role]

    def texts(self, language: str, *roles: str) -> list[str]:
        """Those in the language, then in its other regions, then those with no language."""
        main = _main(language)
        found = [
            (not tag, tag != language, at, value)
            for at, (role, value, tag) in enumerate(self.facts)
            if role in roles and _main(tag) in ("", main)
        ]
        return _distinct(value for *_, value in sorted(found))

    def names(self, language: str) -> list[str]:
        return _distinct([*self.texts(language, "name"), *self.texts(language, "label")])


def short_id(iri: str) -> str:
    """`HP:0001250` for that term's OBO address. Any other IRI is its own id."""
    return ":".join(found.groups()) if (found := _PURL.fullmatch(iri)) else iri


def rows(terms: Mapping[str, Term], language: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """`terms` are by their ids. One without a name is only referred to, and gives no row."""
    current = {
        term_id: term
        for term_id, term in terms.items()
        if term.values("name", "label") and not term.values("obsolete")
    }
    language = _checked(language, current.values())
    former_ids: dict[str, list[str]] = defaultdict(list)
    for term_id, term in terms.items():
        if term.values("obsolete"):
            for successor in _successors(term_id, terms):
                former_ids[successor] += [term_id, *term.values("same_as")]
    uses = Counter(xref for term in current.values() for xref in set(term.values("xref")))

    def identifies(xref: str) -> bool:
        return uses[xref] == 1 and xref not in terms and not xref.lower().startswith(_CITATIONS)

    untranslated = 0
    for term_id, term in current.items():
        if not (names := term.names(language)):
            names = (term.names("en") or term.values("name", "label"))[:1]
            untranslated += 1
        notes = term.texts(language, "definition") or term.texts(language, "comment")
        xrefs = _distinct(term.values("xref"))
        others = [*term.values("same_as"), *former_ids.get(term_id, ()), *filter(identifies, xrefs)]
        parents = (own for parent in term.values("parent") for own in _successors(parent, terms))
        row = {
            "id": term_id,
            "name": names[0],
            "description": notes[0] if notes else "",
            "aliases": _distinct([*names[1:], *term.texts(language, *SCOPES)]),
            "parents": _distinct(parents, but=term_id),
            "same_as": _distinct(others, but=term_id),
            "url": term.url,
            "xrefs": [xref for xref in xrefs if xref not in others],
            **{role: _distinct(term.values(role)) for role in ("namespace", "notation")},
            **{f"{s}_synonyms": term.texts(language, s) for s in SCOPES if s != "exact"},
        }
        yield term.row, row
    if untranslated:
        log.warning(
            "%s of %s terms have no name in %r, and keep one in another language",
            *(f"{untranslated:,}", f"{len(current):,}", language),
        )


def _checked(language: str | None, terms: Iterable[Term]) -> str:
    """Names with no language count as English."""
    present = {tag for term in terms for role, _, tag in term.facts if role in ("name", "label")}
    if not present:
        raise InputError("it has no term that has a name and is not obsolete")
    wanted = (language or "en").lower().replace("_", "-")
    if _main(wanted) in {_main(tag or "en") for tag in present}:
        return wanted
    if not (tags := sorted(present - {""})):
        raise InputError(
            f"its names are not marked with a language, so none is in {wanted!r}; "
            "leave out --language (or --kb-language)"
        )
    raise InputError(
        f"no term has a name in {wanted!r}; "
        f"pass --language (or --kb-language) with one of {', '.join(tags)}"
    )


def _successors(term_id: str, terms: Mapping[str, Term]) -> Iterator[str]:
    """The id itself or, if its term is obsolete, the ends of its chains of replacements."""
    waiting, seen = [term_id], set()
    while waiting:
        if (own := waiting.pop()) not in seen:
            seen.add(own)
            if own in terms and terms[own].values("obsolete"):
                waiting += terms[own].values("replaced_by")
            else:
                yield own


def _main(language: str) -> str:
    return language.partition("-")[0]


def _distinct(values: Iterable[str], but: str = "") -> list[str]:
    return [value for value in dict.fromkeys(values) if value != but]
