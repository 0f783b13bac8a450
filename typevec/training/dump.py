"""A MediaWiki dump -> `entities.jsonl.gz` and `passages.jsonl.gz`.

Pages are parsed on all cores. What must be joined across pages waits in SQLite, on the disk.
"""

import gzip
import json
import multiprocessing
import re
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import orjson

from typevec.errors import InputError
from typevec.files.formats import COMPRESSIONS
from typevec.records import is_blank
from typevec.support import storage
from typevec.support.extras import need
from typevec.support.processes import usable_cores

_BATCH_CHARACTERS = 400_000
_DESCRIPTION_WORDS = 200
_REDIRECT_HOPS = 3
_HIDDEN = re.compile(
    r"__HIDDENCAT__"
    r"|\{\{\s*(hidden ?cat|(maintenance|tracking|monthly clean-up|wikipedia) category)",
    re.I,
)
_MAINTENANCE = re.compile(
    r"^(all )?(articles?|pages?|wikipedia|wikiproject|cs1|webarchive"
    r"|use .* (dates|english)|commons category)\b"
    r"|\b(stubs?|wikidata|articles|disambiguation pages)$|(missing|unknown)( \(living people\))?$",
    re.I,
)
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE entity (title TEXT PRIMARY KEY, description TEXT, categories BLOB);
CREATE TABLE passage (page TEXT, text TEXT, links BLOB);
CREATE TABLE redirect (title TEXT PRIMARY KEY, target TEXT) WITHOUT ROWID;
CREATE TABLE hidden (category TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE alias (title TEXT, words TEXT, count INTEGER, PRIMARY KEY (title, words)) WITHOUT ROWID;
"""

Progress = Callable[[int, float], None]  # pages read, and the share of the dump


class Page(NamedTuple):
    title: str
    namespace: int
    redirect: str | None
    text: str


def prepare(
    dump: Path, output: Path, *, workers: int | None = None, progress: Progress = lambda *_: None
) -> dict[str, int]:
    """Write the folder whole or not at all, and return how much is in it."""
    need("mwparserfromhell", "prepare", "`prepare`")
    storage.refuse_existing(output)
    with storage.atomic(output) as folder:
        folder.mkdir()
        with closing(sqlite3.connect(folder / "pages.sqlite")) as database:
            database.executescript(_SCHEMA)
            for tables in _parsed(dump, workers or usable_cores(), progress):
                for table, rows in tables.items():
                    if rows:
                        marks = ", ".join("?" * len(rows[0]))
                        database.executemany(
                            f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows
                        )
            counts = _write_passages(database, folder / "passages.jsonl.gz")
            counts["entities"] = _write_entities(database, folder / "entities.jsonl.gz")
        (folder / "pages.sqlite").unlink()
    return counts


def _parsed(dump: Path, workers: int, progress: Progress) -> Iterator[dict[str, list[Any]]]:
    running: deque[Future[dict[str, list[Any]]]] = deque()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for namespaces, pages in _batches(dump, progress):
            running.append(pool.submit(_parse, pages, namespaces))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _batches(dump: Path, progress: Progress) -> Iterator[tuple[dict[str, int], list[Page]]]:
    namespaces = {"category": 14, "file": 6, "image": 6}
    pages: list[Page] = []
    characters = count = 0
    with dump.open("rb") as raw:
        file = COMPRESSIONS.get(dump.suffix.lower(), lambda raw, mode: raw)(raw, "rb")
        try:
            events = ElementTree.iterparse(file, ("start", "end"))
            _, root = next(events)
            if not root.tag.endswith("mediawiki"):
                raise ValueError(f"its root is <{root.tag}>")
            for element in (element for event, element in events if event == "end"):
                tag = element.tag.rpartition("}")[2]
                if tag == "namespace" and element.text:
                    namespaces[element.text.lower()] = int(element.attrib["key"])
                elif tag == "page":
                    pages.append(_page(element))
                    root.clear()
                    count, characters = count + 1, characters + len(pages[-1].text) + 100
                    if characters > _BATCH_CHARACTERS:
                        yield namespaces, pages
                        progress(count, raw.tell() / dump.stat().st_size)
                        pages, characters = [], 0
        except (ElementTree.ParseError, EOFError, OSError, ValueError) as error:
            raise InputError(
                f"{dump} is not a whole MediaWiki dump: after {count:,} pages, {error}"
            ) from None
    yield namespaces, pages


def _page(element: ElementTree.Element) -> Page:
    redirect, revisions = element.find("{*}redirect"), element.findall("{*}revision")
    return Page(
        element.findtext("{*}title") or "",
        int(element.findtext("{*}ns") or 0),
        None if redirect is None else redirect.get("title", ""),
        (revisions[-1].findtext("{*}text") or "") if revisions else "",
    )


def _parse(pages: list[Page], namespaces: dict[str, int]) -> dict[str, list[Any]]:
    """Rows for each table."""
    from typevec.training.wikitext import normal_title, parse_article

    tables: dict[str, list[Any]] = {"entity": [], "passage": [], "redirect": [], "hidden": []}
    for page in pages:
        title = normal_title(page.title)
        if page.namespace == 14 and _HIDDEN.search(page.text):
            tables["hidden"].append((normal_title(title.partition(":")[2]),))
        elif page.namespace == 0 and page.redirect is not None:
            tables["redirect"].append((title, normal_title(page.redirect)))
        elif page.namespace == 0 and (article := parse_article(title, page.text, namespaces)):
            lead = " ".join(p.text for p in article.paragraphs if p.in_lead)
            lead = re.sub(r" ?\([\s,;]*\)|(?<=\()[\s,;]+", "", lead)  # what a template has left
            description = " ".join(lead.split()[:_DESCRIPTION_WORDS])
            tables["entity"].append((title, description, orjson.dumps(article.categories)))
            tables["passage"] += [
                (title, p.text, orjson.dumps(p.links)) for p in article.paragraphs if p.links
            ]
    return tables


def _write_passages(database: sqlite3.Connection, path: Path) -> dict[str, int]:
    """Links that lead to no entity of this dump are dropped. Aliases are counted on the way."""

    @lru_cache(1 << 18)
    def resolve(title: str) -> str | None:
        for _ in range(_REDIRECT_HOPS + 1):
            if database.execute("SELECT 1 FROM entity WHERE title = ?", (title,)).fetchone():
                return title
            found = database.execute(
                "SELECT target FROM redirect WHERE title = ?", (title,)
            ).fetchone()
            if found is None:
                break
            (title,) = found
        return None

    count = "INSERT INTO alias VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
    passages = links = 0
    with gzip.open(path, "wb", 3) as file:
        for page, text, own in database.execute("SELECT * FROM passage"):
            spans = [(start, end, resolve(target)) for start, end, target in json.loads(own)]
            mentions = [
                {"start": s, "end": e, "gold": g}
                for s, e, g in spans
                if g and not is_blank(text[s:e])
            ]
            if mentions:
                file.write(orjson.dumps({"page": page, "text": text, "mentions": mentions}) + b"\n")
                database.executemany(
                    count, [(m["gold"], text[m["start"] : m["end"]], 1) for m in mentions]
                )
                passages, links = passages + 1, links + len(mentions)
    for (title,) in database.execute("SELECT title FROM redirect"):
        if target := resolve(title):
            database.execute(count, (target, title, 0))
    return {"passages": passages, "links": links}


def _write_entities(database: sqlite3.Connection, path: Path) -> int:
    def is_topic(category: str) -> bool:
        hidden = database.execute("SELECT 1 FROM hidden WHERE category = ?", (category,)).fetchone()
        return bool(category) and not hidden and not _MAINTENANCE.search(category)

    entities = 0
    with gzip.open(path, "wb", 3) as file:
        for title, description, categories in database.execute("SELECT * FROM entity"):
            aliases = database.execute("SELECT words, count FROM alias WHERE title = ?", (title,))
            row = {"name": title, "description": description, "aliases": dict(aliases)}
            file.write(
                orjson.dumps(row | {"categories": [*filter(is_topic, json.loads(categories))]})
                + b"\n"
            )
            entities += 1
    return entities
