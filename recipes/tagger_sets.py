"""The texts that the tagger learns from, with their names in one convention.

A name is a proper name or a word for a people, without a title such as `Mr`. A handle is none.
No file of DATA/names that ends in `-dev` or `-test` is read.
"""

import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from damage import Json
from ranker_sets import read
from teacher import Found, teach

from typevec.names.words import common_words
from typevec.training.tagging import Marked

Span = tuple[int, int]

_TITLE = re.compile(r"((Mr|Mrs|Ms|Miss|Dr|Sir|Lady|Lord|Captain|Colonel|Aunt|Uncle)\.? )+(?=[A-Z])")
_ANNOTATED = ("tweets-btc", "tweets-wnut", "web-ewt", "gum", "fiction-litbank")
_TERMS = frozenset(
    "algorithm task field metrics musicgenre literarygenre chemicalcompound chemicalelement "
    "protein enzyme discipline theory musicalinstrument".split()
)
_OFFICE = re.compile(
    r"(\w+ )?(President|Minister|Premier|Chancellor|Governor|Mayor|Secretary|Speaker|General|"
    r"Justice|Leader|Ambassador|King|Queen)( of | for |$)"
)
_NUMBERED = re.compile(r"(-\d+\b)?")
_UNSURE = 0.7  # the teacher's probability, under which its words are not learnt from


def texts_to_teach(data: Path) -> dict[str, list[Json]]:
    rng, found = random.Random(0), {}
    found["news"] = rng.sample(read(data / "news/current-events-train.jsonl.gz"), 7000)
    for name in ("wikinews", "questions"):
        found[name] = read(data / f"news/{name}-train.jsonl.gz")
    passages = read(data / "wikipedia/passages.jsonl.gz")
    rng.shuffle(passages)
    by_page = {row["page"]: row for row in passages if len(row["text"]) < 700 and row["mentions"]}
    found["passages"] = rng.sample([*by_page.values()], 9000)
    entities = [e for e in read(data / "wikipedia/entities.jsonl.gz") if len(e["description"]) > 60]
    found["descriptions"] = [
        {"text": e["description"], "page": e["name"], "mentions": []}
        for e in rng.sample(entities, 5000)
    ]
    for name in _ANNOTATED:
        rows = read(data / f"names/{name}-train.jsonl.gz")
        found[name] = rng.sample(rows, 2000) if "fiction" in name else rows
    return found


def marked_texts(data: Path, work: Path) -> Iterator[tuple[str, list[Marked]]]:
    rng = random.Random(1)
    for name, texts in _from_corpora(data, work):
        yield name, [*_laid_out(texts, rng)]


def _laid_out(texts: list[Marked], rng: random.Random) -> Iterator[Marked]:
    """Some are wrapped at a margin, and some get a heading or a list of their own names."""
    for marked in texts:
        text, chance = marked.text, rng.random()
        if chance < 0.06:
            text = re.sub(rf"(.{{{rng.randint(45, 75)},}}?) (?=\S)", "\\1\n", text)
        elif chance < 0.11 and marked.names:
            listed, names = "", []
            for start, end in rng.sample(
                marked.names, min(len(marked.names), rng.choice([1, 1, 5]))
            ):
                names.append((len(listed), len(listed) + end - start))
                listed += text[start:end] + "\n"
            listed += rng.choice(["", "\n"])
            moved = ([(a + len(listed), b + len(listed)) for a, b in own] for own in marked[1:])
            marked = Marked(text := listed + text, names + next(moved), next(moved))
        yield marked._replace(text=text)


def _from_corpora(data: Path, work: Path) -> Iterator[tuple[str, list[Marked]]]:
    for name, rows in texts_to_teach(data).items():
        taught = teach([row["text"] for row in rows], work)
        join = _with_annotators if name in _ANNOTATED else _with_links
        yield name, [join(row, own) for row, own in zip(rows, taught, strict=True)]
    for name in ("wikigold", "crossner-1", "crossner-2", "crossner-3"):
        yield (
            name,
            [_with_annotators(row, []) for row in read(data / f"names/{name}-train.jsonl.gz")],
        )


def _joined(text: str, *ranked: Sequence[Span], unsure: Sequence[Span] = ()) -> Marked:
    """Of spans that overlap, that of the earlier list stands."""
    taken, names = bytearray(len(text)), []
    for start, end in (span for spans in ranked for span in spans):
        if not any(taken[start:end]):
            taken[start:end] = b"\1" * (end - start)
            if "@" not in text[max(0, start - 1) : start + 1]:
                title = _TITLE.match(text, start, end)
                names.append((title.end() if title else start + (text[start] == "#"), end))
    return Marked(text, [(start, end) for start, end in names if start < end], unsure)


def _with_annotators(row: Json, taught: Found) -> Marked:
    """Most corpora mark no peoples, works or events, so the teacher adds those."""
    text, names, unsure = row["text"], [], []
    is_tidy = row["id"].startswith(("crossner", "wikigold"))  # there, no name is in lower case
    for mention in sorted(row["mentions"], key=lambda m: m["start"] - m["end"]):
        words = text[slice(*(span := (mention["start"], mention["end"])))]
        is_term = mention["label"] in _TERMS and words[1:].islower()
        if not is_term and (not is_tidy or _is_title(words)):
            names.append(span)
        elif not words.islower():
            unsure.append(span)
    more = [(a, b) for a, b, label, chance in taught if label == "MISC" and chance > 0.95]
    return _joined(
        text,
        names,
        more,
        unsure=unsure + [(a, b) for a, b, _, chance in taught if chance > _UNSURE],
    )


def _with_links(row: Json, taught: Found) -> Marked:
    """An editor's link outranks the teacher, if its words are a name."""
    text, links, unsure = row["text"], [], []
    mentions = [(m["start"], m["end"], m["gold"] or "") for m in row["mentions"]]
    if title := re.split(r" \(|, ", row.get("page", ""))[0]:
        mentions += [
            (*found.span(), title) for found in re.finditer(rf"\b{re.escape(title)}\b", text)
        ]
    for start, end, gold in sorted(mentions, key=lambda own: own[0] - own[1]):
        words = text[start:end]
        inside = [(a, b) for a, b, *_ in taught if a < end and b > start]
        is_opening = not text[:start].strip() or text[:start].rstrip()[-1] in ".!?:"
        if not _is_title(words) or (is_opening and words[1:].islower() and not inside):
            continue
        if _OFFICE.match(words):
            continue
        if any(a < start or b > end for a, b in inside):  # the editor linked a part of a name
            continue
        if ", " in words and len(inside) > 1:  # a town and its state are two names
            unsure += [(start, end)] * (words.count(" ") > 3)
        elif " " not in words or _is_title(gold.split(" (")[0]) or inside == [(start, end)]:
            links.append((start, end))
    doubted = [(a, b) for a, b, _, chance in taught if chance <= _UNSURE]
    sure = [
        (start, _NUMBERED.match(text, end).end())
        for start, end, *_ in taught
        if not any(a <= end + 1 and b >= start - 1 for a, b in doubted)  # nor is its neighbour sure
    ]
    return _joined(text, links, sure, unsure=unsure + [(a, b) for a, b, *_ in taught])


def _is_title(words: str) -> bool:
    """Whether it has a capital, and its words in lower case are all short and inside it."""
    parts = words.split()
    lower = [at for at, word in enumerate(parts) if word.islower() and word[0].isalpha()]
    is_minor = all(
        0 < at < len(parts) - 1 and (len(parts[at]) < 4 or common_words().get(parts[at], 999) < 120)
        for at in lower
    )
    return any(map(str.isupper, words)) and is_minor
