"""One page's wikitext -> its running text, with the links in it, and its categories."""

import re
from dataclasses import dataclass, field
from typing import Any

import mwparserfromhell
from mwparserfromhell import nodes

Link = tuple[int, int, str]  # start, end, target

# Unbalanced markup inside these would derail the parse of the text around them.
_REFERENCES = re.compile(r"<ref\b[^<>]*/>|<ref\b[^<>]*>(?:(?!<ref\b).)*?</ref\s*>", re.S | re.I)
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
_BACK_MATTER = {
    "see also",
    "references",
    "notes",
    "external links",
    "further reading",
    "bibliography",
}
_DISAMBIGUATION = re.compile(
    r"(.* )?(disambiguation|disambig|dab|disamb|hndis|geodis|set index( article)?|surname|given name)"
)
_LIST_TITLE = re.compile(r"(lists?|index|outline|glossary|timeline) of ", re.I)
_LINK_TRAIL = re.compile(r"[a-z]*")
_STYLE = re.compile(r"''+|__[A-Z]+__")
_SHORTEST_PARAGRAPH = 40


@dataclass
class Paragraph:
    in_lead: bool
    text: str = ""
    links: list[Link] = field(default_factory=list)

    def add(self, text: str) -> None:
        text = re.sub(r"\s+", " ", _STYLE.sub("", text))
        if self.links and self.links[-1][1] == len(self.text):  # [[cat]]s links "cats"
            start, end, target = self.links[-1]
            self.links[-1] = start, end + len(_LINK_TRAIL.match(text)[0]), target  # type: ignore[index]
        self.text += text.lstrip() if self.text[-1:] in ("", " ") else text


@dataclass(frozen=True)
class Article:
    paragraphs: list[Paragraph]
    categories: list[str]


def normal_title(title: str) -> str:
    """As MediaWiki compares them: no section, no underscores, and a capital first."""
    title = " ".join(title.partition("#")[0].replace("_", " ").split())
    return title[:1].upper() + title[1:]


def parse_article(title: str, wikitext: str, namespaces: dict[str, int]) -> Article | None:
    """None for a list or a disambiguation page. `namespaces` has each prefix in lower case."""
    if _LIST_TITLE.match(title) or title.endswith("(disambiguation)") or "__DISAMBIG__" in wikitext:
        return None
    code = mwparserfromhell.parse(_REFERENCES.sub("", wikitext), skip_style_tags=True)
    names = (
        str(node.name).strip().lower() for node in code.nodes if isinstance(node, nodes.Template)
    )
    if any(
        _DISAMBIGUATION.fullmatch(name) and not name.startswith(("infobox", "for ", "other"))
        for name in names
    ):
        return None
    reader = _Reader(namespaces)
    reader.read(code)
    for paragraph in reader.paragraphs:
        paragraph.text = paragraph.text.rstrip()
    kept = [
        p
        for p in reader.paragraphs
        if len(p.text) >= _SHORTEST_PARAGRAPH or (p.in_lead and p.text.endswith("."))
    ]
    return Article(kept, list(dict.fromkeys(reader.categories)))


class _Reader:
    def __init__(self, namespaces: dict[str, int]) -> None:
        self._namespaces = namespaces
        self.paragraphs = [Paragraph(True)]
        self.categories: list[str] = []
        self._in_lead, self._in_back_matter, self._in_list_item = True, False, False

    def read(self, code: Any) -> None:
        for node in code.nodes:
            if isinstance(node, nodes.Text):
                self._text(node.value)
            elif isinstance(node, nodes.Wikilink):
                self._link(node)
            elif isinstance(node, nodes.Heading):
                self._in_lead = False
                if node.level == 2:
                    self._in_back_matter = str(node.title).strip().lower() in _BACK_MATTER
                self.paragraphs.append(Paragraph(False))
            elif isinstance(node, nodes.HTMLEntity):
                self._add(node.normalize())
            elif isinstance(node, nodes.ExternalLink) and node.title:
                self._add(node.title.strip_code())
            elif isinstance(node, nodes.Template):
                self._template(node)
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
        title = node.title.strip_code().strip()
        prefix, colon, rest = title.partition(":")
        namespace = self._namespaces.get(prefix.strip().lower()) if colon else None
        if namespace == 14:
            self.categories.append(normal_title(rest))
        if namespace in (6, 14) or (
            colon and not node.text and re.fullmatch(r"[a-z-]{2,12}", prefix) and rest[:1] != " "
        ):
            return  # a picture, a category, or the same page in another language
        shown = node.text.strip_code() if node.text else title.lstrip(":")
        words = " ".join(_STYLE.sub("", shown).split())
        if words and self._is_prose:
            paragraph = self.paragraphs[-1]
            paragraph.text += words
            if namespace is None and (target := normal_title(title.lstrip(":"))):
                paragraph.links.append(
                    (len(paragraph.text) - len(words), len(paragraph.text), target)
                )

    def _template(self, node: Any) -> None:
        """Most are boxes and notes. These few hold words of the sentence."""
        name, values = (
            str(node.name).strip().lower(),
            [p.value for p in node.params if not p.showkey],
        )
        if name in ("convert", "cvt"):
            self._add(" ".join(value.strip_code().strip() for value in values[:2]))
        elif name in ("lang", "transl", "nowrap", "nobr", "small") and values:
            self.read(values[-1])
