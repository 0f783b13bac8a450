"""Dumps of a wiki and of Wikidata -> `entities.jsonl.gz` and `passages.jsonl.gz`.

They are parsed on all cores. What must be joined across pages and items waits in SQLite, on the disk.
"""

import gzip
import logging
import multiprocessing
import re
import sqlite3
import zlib
from codecs import BOM_UTF8
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from io import BufferedReader
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import orjson

from typevec.errors import InputError
from typevec.files.formats import COMPRESSIONS
from typevec.support import storage
from typevec.support.extras import need
from typevec.support.processes import become_worker, usable_cores
from typevec.training import mediawiki, wikidata
from typevec.training.joining import Json, Tables
from typevec.training.wiki import Wiki

log = logging.getLogger(__name__)

_BATCH_SIZE = 400_000  # characters or bytes
_BUFFER = 1 << 20
_LANGUAGE_WITHIN = 100_000  # items

Progress = Callable[[int, float], None]  # pages and items read, and the share of the dumps
Rows = dict[str, list[Any]]
Reader = Callable[[IO[bytes]], Iterator[tuple[Any, int]]]  # of pages or lines, each with its size


def prepare(
    dumps: Path | Sequence[Path],
    output: Path,
    *,
    language: str | None = None,
    instances_of: Sequence[str] = (),
    subclasses_of: Sequence[str] = (),
    workers: int | None = None,
    progress: Progress = lambda *_: None,
) -> dict[str, int]:
    """Write the folder whole or not at all, and return how much is in it.

    `language` is that of Wikidata's labels: by default the wiki's, or English.
    """
    storage.refuse_existing(output)
    paths = [dumps] if isinstance(dumps, Path) else [*dict.fromkeys(dumps)]
    parts = [path for path in paths if _is_wiki(path)]
    of_items = [path for path in paths if path not in parts]
    filters = [*map(_class_number, instances_of)], [*map(_class_number, subclasses_of)]
    if not of_items and (language or any(filters)):
        raise InputError("a language or a class chooses from Wikidata, and no dump of it is given")
    language = language and language.lower().replace("_", "-")
    wiki = _common_wiki(parts) if parts else Wiki.wikipedia(language or "en")
    language = language or wiki.language
    reading = _Reading(paths, workers or usable_cores(), progress)
    with storage.atomic(output) as folder:
        folder.mkdir()
        with closing(sqlite3.connect(folder / "tables.sqlite")) as database, reading.pool:
            tables = Tables(database, wiki, *filters)
            for path in of_items:
                parse = partial(
                    wikidata.parse,
                    dump=str(path),
                    language=language,
                    site=wiki.name,
                    needs_page=bool(parts),
                )
                for rows in reading.parsed(path, "Wikidata", wikidata.read_lines, parse):
                    tables.insert(rows)
                    if reading.count > _LANGUAGE_WITHIN:
                        _check_language(tables, language)
            if of_items:
                _check_language(tables, language)
            for path in parts:
                parse = partial(mediawiki.parse, wiki=wiki)
                for rows in reading.parsed(path, "MediaWiki", mediawiki.read_pages, parse):
                    tables.insert(rows)
            tables.find_subclasses()
            counts = _write(tables, folder, has_wiki=bool(parts), has_items=bool(of_items))
        (folder / "tables.sqlite").unlink()
        if not counts["entities"]:
            lacking = "item of that class or its subclasses" if any(filters) else "article or item"
            raise InputError(f"the dumps hold no {lacking}")
    if counts.get("Wikidata ids") == 0:
        log.warning("No item of Wikidata has a sitelink to any of these pages of %s", wiki.name)
    return counts


class _Reading:
    """Reads dumps in this process, and parses them in others."""

    def __init__(self, paths: Sequence[Path], workers: int, progress: Progress) -> None:
        self.pool = ProcessPoolExecutor(
            workers, multiprocessing.get_context("spawn"), become_worker
        )
        self.count = 0
        self._workers, self._progress = workers, progress
        self._done, self._total = 0, sum(path.stat().st_size for path in paths)

    def parsed(
        self, path: Path, kind: str, read: Reader, parse: Callable[[list[Any]], Rows]
    ) -> Iterator[Rows]:
        running: deque[Future[Rows]] = deque()
        for batch in self._batches(path, kind, read):
            running.append(self.pool.submit(parse, batch))
            if len(running) > 2 * self._workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)

    def _batches(self, path: Path, kind: str, read: Reader) -> Iterator[list[Any]]:
        batch, size = [], 0
        with _opened(path, f"{kind} dump") as (file, raw):
            for value, own in read(file):
                batch.append(value)
                self.count, size = self.count + 1, size + own
                if size > _BATCH_SIZE:
                    yield batch
                    self._progress(self.count, (self._done + raw.tell()) / self._total)
                    batch, size = [], 0
        self._done += path.stat().st_size
        yield batch


@contextmanager
def _opened(path: Path, what: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file as it is stored."""
    with path.open("rb") as raw:
        decompress = COMPRESSIONS.get(path.suffix.lower())
        try:
            yield BufferedReader(decompress(raw, "rb"), _BUFFER) if decompress else raw, raw
        except (
            ElementTree.ParseError,
            EOFError,
            OSError,
            ValueError,
            zlib.error,
            LZMAError,
        ) as error:
            raise InputError(f"{path} is not a whole {what}: {error}") from None


def _is_wiki(path: Path) -> bool:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file, and a dump is opened more than once")
    with _opened(path, "dump") as (file, _):
        start = file.read(1000).removeprefix(BOM_UTF8).lstrip()[:1]
    if start not in (b"<", b"[", b"{"):
        raise InputError(
            f"{path} is neither a wiki's XML nor Wikidata's JSON, plain or as {', '.join(COMPRESSIONS)}"
        )
    return start == b"<"


def _common_wiki(parts: Sequence[Path]) -> Wiki:
    """A part that does not describe its wiki takes another part's word."""
    need("mwparserfromhell", "prepare", "`prepare`")
    wikis = {}
    for path in parts:
        with _opened(path, "MediaWiki dump") as (file, _):
            wikis[path] = mediawiki.read_wiki(file)
    first, wiki = max(wikis.items(), key=lambda pair: (bool(pair[1].name), len(pair[1].namespaces)))
    for path, other in wikis.items():
        if other.language != wiki.language or other.name not in ("", wiki.name):
            raise InputError(
                f"{first} is of {wiki.name or wiki.language} and {path} of "
                f"{other.name or other.language}; prepare one wiki at a time"
            )
    return replace(wiki, name=wiki.name or Wiki.wikipedia(wiki.language).name)


def _class_number(given: str) -> int:
    if not re.fullmatch(r"[Qq]\d{1,12}", given):
        raise InputError(f"the class {given!r} is not a Wikidata id, such as Q5 for humans")
    return int(given[1:])


def _check_language(tables: Tables, language: str) -> None:
    if not tables.has_language():
        raise InputError(
            f"no item has a label in {language!r}; give the language as Wikidata's code, such as de"
        )


def _write(tables: Tables, folder: Path, has_wiki: bool, has_items: bool) -> dict[str, int]:
    counts = Counter({"passages": 0, "links": 0} if has_wiki else {})
    for row in _written(tables.passages(), folder / "passages.jsonl.gz") if has_wiki else ():
        counts.update(passages=1, links=len(row["mentions"]))
    for row in _written(
        tables.pages() if has_wiki else tables.items(), folder / "entities.jsonl.gz"
    ):
        counts["entities"] += 1
        if has_wiki and has_items:
            counts["Wikidata ids"] += "popularity" in row
    return counts


def _written(rows: Iterable[Json], path: Path) -> Iterator[Json]:
    with gzip.open(path, "wb", 3) as file:
        for row in rows:
            file.write(orjson.dumps(row) + b"\n")
            yield row
