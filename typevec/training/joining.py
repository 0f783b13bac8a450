"""`prepare`'s tables, which are on the disk, and their join into entities and passages."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import orjson

from typevec.records import is_blank
from typevec.training import wikidata
from typevec.training.wiki import Wiki

_REDIRECT_HOPS = 3
_REMEMBERED = 1 << 18
_MAINTENANCE = re.compile(
    r"^(all )?(articles?|pages?|wikipedia|wikiproject|cs1|webarchive"
    r"|use .* (dates|english)|commons category)\b"
    r"|\b(stubs?|wikidata|articles|disambiguation pages)$|(missing|unknown)( \(living people\))?$",
    re.I,
)
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;
CREATE TABLE page (title TEXT PRIMARY KEY, description TEXT, categories BLOB);
CREATE TABLE passages (page TEXT PRIMARY KEY, paragraphs BLOB);
CREATE TABLE redirect (title TEXT PRIMARY KEY, target TEXT) WITHOUT ROWID;
CREATE TABLE hidden (category TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE alias (title TEXT, words TEXT, count INTEGER, PRIMARY KEY (title, words)) WITHOUT ROWID;
CREATE TABLE item (number INTEGER PRIMARY KEY, facts BLOB);
CREATE TABLE label (item INTEGER PRIMARY KEY, name TEXT, is_in_language INTEGER);
CREATE TABLE sitelink (title TEXT PRIMARY KEY, item INTEGER, is_housekeeping INTEGER) WITHOUT ROWID;
CREATE TABLE subclass (parent INTEGER, child INTEGER, PRIMARY KEY (parent, child)) WITHOUT ROWID;
CREATE TABLE wanted (property TEXT, class INTEGER, PRIMARY KEY (property, class)) WITHOUT ROWID;
"""
_WANT = """
INSERT OR IGNORE INTO wanted WITH RECURSIVE below (class) AS (
    VALUES (:class) UNION SELECT child FROM subclass JOIN below ON parent = class
) SELECT :property, class FROM below
"""
_COUNT = (
    "INSERT INTO alias VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
)

Json = dict[str, Any]


class Tables:
    """With `instances_of` or `subclasses_of`, only those items of Wikidata are entities."""

    def __init__(
        self,
        database: sqlite3.Connection,
        wiki: Wiki,
        instances_of: Sequence[int],
        subclasses_of: Sequence[int],
    ) -> None:
        self._database, self._wiki = database, wiki
        self._filters = [("types", own) for own in instances_of]
        self._filters += [("parents", own) for own in subclasses_of]
        self._resolve = lru_cache(_REMEMBERED)(self._follow_redirects)
        self._type_name = lru_cache(_REMEMBERED)(self._label)
        database.executescript(_SCHEMA)

    def insert(self, tables: dict[str, list[Any]]) -> None:
        """What was seen before, in another part, is replaced."""
        for table, rows in tables.items():
            if rows:
                marks = ", ".join("?" * len(rows[0]))
                self._database.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows)

    def has_language(self) -> bool:
        return bool(self._one("SELECT 1 FROM label WHERE is_in_language LIMIT 1"))

    def find_subclasses(self) -> None:
        """After the last `insert`."""
        self._database.executemany(_WANT, [{"property": p, "class": c} for p, c in self._filters])

    def items(self) -> Iterator[Json]:
        """The entities, when there is no wiki."""
        for number, facts in self._database.execute("SELECT * FROM item"):
            if item := self._item(number, facts):
                yield item

    def passages(self) -> Iterator[Json]:
        """Links that lead to no entity are dropped. Aliases are counted on the way, for `pages`."""
        for page, paragraphs in self._database.execute("SELECT * FROM passages"):
            for text, links in orjson.loads(paragraphs):
                mentions = []
                for start, end, target in links:
                    if (found := self._resolve(target)) and not is_blank(text[start:end]):
                        mentions.append({"start": start, "end": end, "gold": found[1]})
                        self._database.execute(_COUNT, (found[0], text[start:end], 1))
                if mentions:
                    yield {"page": page, "text": text, "mentions": mentions}
        for (title,) in self._database.execute("SELECT title FROM redirect"):
            if found := self._resolve(title):
                self._database.execute(_COUNT, (found[0], title, 0))

    def pages(self) -> Iterator[Json]:
        """The wiki's entities, each with what its item adds."""
        for title, description, categories in self._database.execute("SELECT * FROM page"):
            if (item := self._item_of(title)) is None:
                continue
            counts = self._database.execute(
                "SELECT words, count FROM alias WHERE title = ?", (title,)
            )
            names = [item["name"], *item["aliases"]] if "name" in item else []
            url = self._wiki.url(title) or item.get("url")
            yield item | {
                "name": title,
                "description": description or item.get("description", ""),
                "aliases": {name: 0 for name in names if name != title} | dict(counts),
                "categories": [*filter(self._is_topic, orjson.loads(categories))],
                **({"url": url} if url else {}),
                **({"same_as": [title]} if names else {}),
            }

    def _item_of(self, title: str) -> Json | None:
        """None if the page is no entity. A page with no item gives no more than an id."""
        found = self._one(
            "SELECT number, facts, is_housekeeping FROM sitelink "
            "LEFT JOIN item ON item = number WHERE title = ?",
            title,
        )
        if found:
            return None if found[2] else self._item(*found[:2])
        if self._filters:
            return None
        is_taken = re.fullmatch(r"Q[1-9]\d{0,12}", title) and self._one(
            "SELECT 1 FROM item WHERE number = ?", int(title[1:])
        )
        return {"id": f"{self._wiki.name}:{title}"} if is_taken else {}

    def _item(self, number: int, facts: bytes) -> Json | None:
        names, description, classes, parents, sitelinks, title = orjson.loads(facts)
        claims = [("types", own) for own in classes] + [("parents", own) for own in parents]
        wanted = "SELECT 1 FROM wanted WHERE property = ? AND class = ?"
        if self._filters and not any(self._one(wanted, *claim) for claim in claims):
            return None
        name, *aliases = dict.fromkeys(names)
        return {
            "id": f"Q{number}",
            "name": name,
            "description": description,
            "aliases": aliases,
            "types": [*dict.fromkeys(map(self._type_name, classes))],
            "parents": [f"Q{parent}" for parent in parents],
            "popularity": sitelinks,
            "url": (title and self._wiki.url(title)) or f"{wikidata.ADDRESS}Q{number}",
            "same_as": [title] if title else [],
        }

    def _follow_redirects(self, title: str) -> tuple[str, str] | None:
        """The entity's title and id."""
        for _ in range(_REDIRECT_HOPS + 1):
            if self._one("SELECT 1 FROM page WHERE title = ?", title):
                item = self._item_of(title)
                return None if item is None else (title, item.get("id", title))
            if not (found := self._one("SELECT target FROM redirect WHERE title = ?", title)):
                break
            (title,) = found
        return None

    def _label(self, number: int) -> str:
        found = self._one("SELECT name FROM label WHERE item = ?", number)
        return found[0] if found else f"Q{number}"

    def _is_topic(self, category: str) -> bool:
        is_hidden = self._one("SELECT 1 FROM hidden WHERE category = ?", category)
        return bool(category) and not is_hidden and not _MAINTENANCE.search(category)

    def _one(self, query: str, *values: object) -> Any:
        return self._database.execute(query, values).fetchone()
