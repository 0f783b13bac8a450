"""One page's wikitext -> its running text, with the links in it, and its categories."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import mwparserfromhell
from mwparserfromhell import nodes

from typevec.training import templates
from typevec.training.wiki import TEMPLATES, Wiki

Link = tuple[int, int, str]  # start, end, target

# Unbalanced markup inside these would derail the parse of the text around them.
_REFERENCES = re.compile(r"<ref\b[^<>]*/>|<ref\b[^<>]*>(?:(?!<ref\b).)*?</ref\s*>", re.S | re.I)
_COMMENTS = re.compile(r"<!--.*?(-->|\Z)", re.S)
_INLINE_TAGS = {
    "b",
    "i",
    "em",
    "strong",
    "small",
    "big",
    "span",
    "sub",
    "sup",
    "u",
    "code",
    "nowiki",
    "abbr",
    "onlyinclude",
    "noinclude",
}
_LIST_TAGS = {"li", "dt", "dd"}
# Scripts in which the letters after a link are the next word, or a particle
_NO_TRAIL = re.compile(r"[\u0e00-\u11ff\u1780-\u17ff\u3040-\ud7af]")
_STYLE = re.compile(r"''+|__[A-ZÀ-ÞА-Я][A-ZÀ-ÞА-Я_]*__")
_SHORTEST_PARAGRAPH = 40


@dataclass
class Paragraph:
    in_lead: bool
    text: str = ""
    links: list[Link] = field(default_factory=list)

    def add(self, text: str) -> None:
        text = re.sub(r"\s+", " ", _STYLE.sub("", text))
        self.text += text.lstrip() if self.text[-1:] in ("", " ") else text

    def lengthen_link(self, following: str) -> None:
        """`[[cat]]s` links "cats", and `[[кошк]]и` links "кошки"."""
        if self.links and self.links[-1][1] == len(self.text):
            start, end, target = self.links[-1]
            self.links[-1] = start, end + len([*takewhile(_is_trail, following)]), target


@dataclass(frozen=True)
class Article:
    paragraphs: list[Paragraph]
    categories: list[str]


def parse_article(title: str, wikitext: str, wiki: Wiki) -> Article | None:
    """None for a list or a disambiguation page."""
    wikitext = _REFERENCES.sub("", _COMMENTS.sub("", wikitext))
    if wiki.calls("titles", title) or "__DISAMBIG__" in wikitext:
        return None
    code = _parse(wikitext)
    names = (_name(node, wiki) for node in code.nodes if isinstance(node, nodes.Template))
    if any(wiki.calls("disambiguation", name) for name in names):
        return None
    reader = _Reader(wiki)
    reader.read(code)
    for paragraph in reader.paragraphs:
        paragraph.text = paragraph.text.rstrip()
    kept = [
        p
        for p in reader.paragraphs
        if len(p.text) >= _SHORTEST_PARAGRAPH or (p.in_lead and p.text.endswith((".", "。")))
    ]
    return Article(kept, list(dict.fromkeys(reader.categories)))


def _parse(wikitext: str) -> Any:
    return mwparserfromhell.parse(wikitext, skip_style_tags=True)


def _name(template: Any, wiki: Wiki) -> str:
    name = " ".join(str(template.name).replace("_", " ").lower().split())
    prefix, colon, rest = name.partition(":")
    return rest.strip() if colon and wiki.namespace(prefix) == TEMPLATES else name


def _is_trail(letter: str) -> bool:
    return unicodedata.category(letter) in ("Ll", "Lo", "Mn", "Mc") and not _NO_TRAIL.match(letter)


class _Reader:
    def __init__(self, wiki: Wiki) -> None:
        self._wiki = wiki
        self.paragraphs = [Paragraph(True)]
        self.categories: list[str] = []
        self._in_lead, self._in_back_matter, self._in_list_item = True, False, False

    def read(self, code: Any) -> None:
        own = [None, *code.nodes, None]
        for before, node, after in zip(own, own[1:], own[2:], strict=False):
            if isinstance(node, nodes.Text):
                if isinstance(before, nodes.Wikilink) and self._is_prose:
                    self.paragraphs[-1].lengthen_link(node.value)
                self._text(node.value)
            elif isinstance(node, nodes.Wikilink):
                self._link(node)
            elif isinstance(node, nodes.Heading):
                self._in_lead = False
                if node.level == 2:
                    self._in_back_matter = self._wiki.calls("back_matter", str(node.title).strip())
                self.paragraphs.append(Paragraph(False))
            elif isinstance(node, nodes.HTMLEntity):
                self._add(node.normalize())
            elif isinstance(node, nodes.ExternalLink) and node.title:
                self._add(self._words(node.title))
            elif isinstance(node, nodes.Template):
                self._template(node, after)
            elif isinstance(node, nodes.Tag):
                name = str(node.tag).lower()
                self._in_list_item |= name in _LIST_TAGS and bool(node.wiki_markup)
                if name in _INLINE_TAGS and node.contents:
                    self.read(node.contents)
                elif name == "br":
                    self._add(" ")

    @property
    def _is_prose(self) -> bool:
        return not (self._in_back_matter or self._in_list_item)

    def _add(self, text: str) -> None:
        if self._is_prose:
            self.paragraphs[-1].add(text)

    def _text(self, text: str) -> None:
        for piece in re.split(r"(\n\s*)", text):
            if not piece.startswith("\n"):
                self._add(piece)
            elif self._in_list_item or piece.count("\n") > 1:
                self._in_list_item = False
                self.paragraphs.append(Paragraph(self._in_lead))
            else:
                self._add(" ")

    def _link(self, node: Any) -> None:
        kind, name = self._wiki.link(self._words(node.title))
        if kind == "category":
            self.categories.append(self._wiki.title(name))
        elif kind != "hidden" and self._is_prose:
            words = self._words(node.text) if node.text else name
            paragraph = self.paragraphs[-1]
            start, paragraph.text = len(paragraph.text), paragraph.text + words
            if words and kind == "page" and (target := self._wiki.title(name)):
                paragraph.links.append((start, len(paragraph.text), target))

    def _words(self, code: Any) -> str:
        """As they show, with no links."""
        inner = _Reader(self._wiki)
        if all(isinstance(node, nodes.Text) for node in code.nodes):
            inner._add(str(code))
        else:
            inner.read(code)
        return " ".join(word for p in inner.paragraphs for word in p.text.split())

    def _template(self, node: Any, after: Any) -> None:
        given = {str(own.name).strip(): str(own.value).strip() for own in node.params}
        if words := templates.expand(_name(node, self._wiki), defaultdict(str, given)):
            self.read(_parse(f"<nowiki/>{words}"))  # at a line's start, `#` would begin a list
        elif self.paragraphs[-1].text[-1:].isalnum() and str(after or "")[:1].isalnum():
            self._add(" ")
