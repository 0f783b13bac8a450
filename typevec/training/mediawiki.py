"""A MediaWiki export, as a stream of pages and as rows of `prepare`'s tables."""

import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit
from xml.etree import ElementTree

import orjson

from typevec.training.wiki import CATEGORIES, Wiki

_DESCRIPTION_WORDS = 200
_LEFT_BY_TEMPLATES = re.compile(r" ?\([\s,;]*\)|(?<=\()[\s,;]+|[\s,;]+(?=\))| (?=[,;] )")
_HIDDEN = re.compile(
    r"__(HIDDENCAT|VERSTECKTE_KATEGORIE|WARTUNGSKATEGORIE|CATCACHEE|CATEGOR[IÍ]A_?OCULTA"
    r"|СКРЫТАЯ_КАТЕГОРИЯ)__"
    r"|\{\{\s*(hidden ?cat|(maintenance|tracking|monthly clean-up|wikipedia) category"
    r"|categoria nascosta|catégorie cachée|categor[ií]a oculta)",
    re.I,
)


class Page(NamedTuple):
    title: str
    namespace: int
    redirect: str | None
    text: str


def read_wiki(file: IO[bytes]) -> Wiki:
    """From the top of the export. One that was cut from a larger one may give only its language."""
    root = next(_elements(file), ElementTree.Element(""))
    language = root.get("{http://www.w3.org/XML/1998/namespace}lang", "en").lower()
    if (info := root.find("{*}siteinfo")) is None:
        return Wiki(language)
    main_page = info.findtext("{*}base") or ""
    host = re.fullmatch(r"([\w-]+)\.wikipedia\.org", urlsplit(main_page).netloc)
    return Wiki(
        language,
        info.findtext("{*}dbname") or (f"{host[1].replace('-', '_')}wiki" if host else ""),
        "".join(re.findall(r"^.*?/(?:wiki/|index\.php(?:/|\?title=))", main_page)),
        {
            n.text.casefold(): int(n.get("key", 0))
            for n in info.iterfind(".//{*}namespace")
            if n.text
        },
        info.findtext("{*}case") != "case-sensitive",
    )


def read_pages(file: IO[bytes]) -> Iterator[tuple[Page, int]]:
    """Each page in its latest revision, with its size."""
    for root in _elements(file):
        # The parser reads ahead, so later pages may be in the tree already.
        if (element := root[0]).tag.endswith("page"):
            redirect, revisions = element.find("{*}redirect"), element.findall("{*}revision")
            page = Page(
                element.findtext("{*}title") or "",
                int(element.findtext("{*}ns") or 0),
                None if redirect is None else redirect.get("title", ""),
                (revisions[-1].findtext("{*}text") or "") if revisions else "",
            )
            yield page, len(page.text) + 100
        del root[0]


def _elements(file: IO[bytes]) -> Iterator[ElementTree.Element]:
    """The root, each time that one of its children is whole."""
    events = ElementTree.iterparse(file, ("start", "end"))
    _, root = next(events)
    if not root.tag.endswith("mediawiki"):
        raise ValueError(f"its root is <{root.tag}>")
    depth = 0
    for event, _ in events:
        depth += 1 if event == "start" else -1
        if depth == 0:
            yield root


def parse(pages: list[Page], wiki: Wiki) -> dict[str, list[Any]]:
    """Rows for each table."""
    from typevec.training.wikitext import parse_article

    tables: dict[str, list[Any]] = {"page": [], "passages": [], "redirect": [], "hidden": []}
    for page in pages:
        title = wiki.title(page.title)
        if page.namespace == CATEGORIES and _HIDDEN.search(page.text):
            tables["hidden"].append((wiki.title(title.partition(":")[2]),))
        elif page.namespace == 0 and page.redirect is not None:
            tables["redirect"].append((title, wiki.title(page.redirect)))
        elif page.namespace == 0 and (article := parse_article(title, page.text, wiki)):
            lead = " ".join(p.text for p in article.paragraphs if p.in_lead)
            description = " ".join(_LEFT_BY_TEMPLATES.sub("", lead).split()[:_DESCRIPTION_WORDS])
            tables["page"].append((title, description, orjson.dumps(article.categories)))
            linked = [(p.text, p.links) for p in article.paragraphs if p.links]
            tables["passages"].append((title, orjson.dumps(linked)))
    return tables
