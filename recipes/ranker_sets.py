"""The labelled sets that a ranker is fitted on. No file of DATA/linking is read."""

import bz2
import gzip
import random
import re
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from xml.etree import ElementTree

import damage
import mwparserfromhell
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from damage import Json

from typevec import Encoder, Entity, Index, Linker
from typevec.linking.labelled import Labelled
from typevec.names.words import common_words
from typevec.training.ranking import collect

NIL_SHARE = 0.25  # of a catalogue's rows
UNKNOWN_KEPT = 0.3  # of the news's links to entities that the sample of Wikipedia lacks
FAMILIES = {"occupations-en": "occupations", "occupations-de": "occupations"}


@dataclass(frozen=True)
class Set:
    """Sets of one `family` are left out together when one of them is scored."""

    name: str
    family: str
    weight: float
    make: Callable[[], Labelled]


def read(path: Path) -> list[Json]:
    with gzip.open(path) as file:
        return [*map(orjson.loads, file)]


def catalogues(data: Path) -> dict[str, str]:
    """Each one's folder under DATA/catalogues, and its family."""
    folders = sorted(file.parent for file in (data / "catalogues").rglob("rows.jsonl.gz"))
    names = [folder.relative_to(data / "catalogues").as_posix() for folder in folders]
    return {name: FAMILIES.get(name, name.split("/")[0]) for name in names}


def names_alone(entities: Sequence[Json]) -> list[Entity]:
    return [Entity(e["name"], id=e["id"], aliases=e.get("aliases", ())) for e in entities]


def bare(rows: Sequence[Json]) -> list[Json]:
    return [
        {"name": r.get("name") or r["text"][r["start"] : r["end"]], "gold": r["gold"]} for r in rows
    ]


def stray_counts(entities: list[Entity], rng: random.Random) -> list[Entity]:
    """In some catalogues a few entities have a count, which says nothing of the others."""
    share = rng.choice([0, 0, 0.05, 0.2])
    return [
        replace(e, aliases={**e.aliases, e.name: round(rng.lognormvariate(1, 1.5)) + 1})
        if rng.random() < share
        else e
        for e in entities
    ]


class Sets:
    """WORK holds Wikipedia's `index` and `vectors.parquet`, and keeps the other indexes."""

    def __init__(self, data: Path, work: Path, encoder: Encoder) -> None:
        self.data, self.work, self.encoder = data, work, encoder

    def __iter__(self) -> Iterator[Set]:
        for name, family in catalogues(self.data).items():
            size = len(self.catalogue(name)[1])
            weight = (
                np.sqrt(size) / 16 if family == "fuzzy-joins" else np.sqrt(min(size, 1000)) / 10
            )
            yield from self._both(name, family, weight, partial(self._by_name, name))
        for name in ("occupations-en", "occupations-de", "phenotypes"):
            yield from self._both(
                f"{name}, synonyms", FAMILIES.get(name, name), 2, partial(self._synonyms, name)
            )
        for name in ("abt-buy", "phenotypes", "us-towns", "restaurants"):
            yield from self._both(
                f"{name}, with context",
                name,
                4 if name == "phenotypes" else 1.5,
                partial(self._with_context, name),
            )
        yield from self._both("links as names", "wikipedia", 6, self._anchors)
        yield from self._both("links as synonyms", "wikipedia", 3, self._anchor_synonyms)
        yield from self._both("respelt titles", "generated", 6, self._respelt)
        yield from self._both("respelt terms", "generated", 3, self._terms)
        yield from self._both("products", "generated", 6, self._products)
        yield Set("news", "text", 16, lambda: self._text(self.news[0::2]))
        yield Set("articles", "text", 16, lambda: self._text(self.articles))
        yield Set("passages", "text", 24, self._passages)
        yield Set("headlines", "text", 16, self._headlines)
        yield Set("news as names", "text", 3, self._news_as_names)
        yield Set("news, no counts", "text", 6, partial(self._uncounted, 1, 1500, 20_000))
        yield Set("news, small catalogues", "text", 10, partial(self._uncounted, 150, 12, 5))
        yield Set("news, parts of names", "text", 5, self._parts)
        yield from self._both("terms in text", "text", 15, self._terms_in_text)
        yield Set("namesakes in text", "text", 8, partial(self._among_namesakes, False))
        yield Set("namesakes with notes", "text", 6, partial(self._among_namesakes, True))
        yield from self._both("invented names in text", "text", 4, self._invented)
        yield Set("news, given candidates", "text", 9, self._given)

    def _both(
        self,
        name: str,
        family: str,
        weight: float,
        jobs: Callable[[], Iterator[tuple[Index, list[Json]]]],
    ) -> Iterator[Set]:
        """Each row is linked with its entity there, and with it hidden."""

        def make(hide: bool) -> Labelled:
            return Labelled.concatenate(
                [collect(Linker(self.encoder, index), rows, float(hide)) for index, rows in jobs()]
            )

        yield Set(name, family, weight * (1 - NIL_SHARE), partial(make, False))
        yield Set(f"{name}, hidden", family, weight * NIL_SHARE, partial(make, True))

    def index(self, name: str, entities: Sequence[Entity]) -> Index:
        folder = (
            self.work
            / "indexes"
            / f"{re.sub(r'[^a-zA-Z0-9]+', '-', name)}-{zlib.crc32(repr(entities).encode()):x}"
        )
        if not (folder / "typevec-index.json").exists():
            Index.build(entities, self.encoder, folder=folder)
        return Index.load(folder)

    def catalogue(self, name: str) -> tuple[list[Json], list[Json]]:
        folder = self.data / "catalogues" / name
        return read(folder / "entities.jsonl.gz"), read(folder / "rows.jsonl.gz")

    def _by_name(self, name: str) -> Iterator[tuple[Index, list[Json]]]:
        entities, rows = self.catalogue(name)
        yield self.index(name, names_alone(entities)), bare(rows)

    def _synonyms(self, name: str) -> Iterator[tuple[Index, list[Json]]]:
        (entities, _), rng, rows = self.catalogue(name), random.Random(0), []
        for entity in rng.sample([e for e in entities if e.get("aliases")], 2000):
            rows.append(
                {
                    "name": entity["aliases"].pop(rng.randrange(len(entity["aliases"]))),
                    "gold": entity["id"],
                }
            )
        yield self.index(f"{name}, synonyms", names_alone(entities)), rows

    def _with_context(self, name: str) -> Iterator[tuple[Index, list[Json]]]:
        entities, rows = self.catalogue(name)

        def described(row: Json) -> str:
            return ", ".join(
                filter(None, map(row.get, ("description", "address", "city", "state_name")))
            )

        own = [
            Entity(e["name"], described(e), id=e["id"], aliases=e.get("aliases", ()))
            for e in entities
        ]
        rows = [
            r
            if "text" in r
            else {"name": r["name"], "description": described(r), "gold": r["gold"]}
            for r in rows
        ]
        yield self.index(f"{name}, described", own), rows

    @cached_property
    def wikipedia(self) -> list[Json]:
        return read(self.data / "wikipedia/entities.jsonl.gz")

    @cached_property
    def _kinds(self) -> dict[str, list[Json]]:
        found = defaultdict(list)
        for entity in self.wikipedia:
            for kind in entity.get("types", ()):
                found[kind.lower()].append(entity)
        return {kind: own for kind, own in found.items() if len(own) >= 400}

    def _of_one_kind(
        self, count: int, sizes: Sequence[int], seed: int
    ) -> Iterator[tuple[str, list[Json], random.Random]]:
        rng = random.Random(seed)
        for number, kind in enumerate(
            rng.choices([*sorted(self._kinds), *["person", "company"] * 15], k=count)
        ):
            own = self._kinds[kind]
            yield kind, rng.sample(own, min(len(own), sizes[number % len(sizes)])), rng

    def _anchors(self) -> Iterator[tuple[Index, list[Json]]]:
        """The words of the passages' links, against titles alone. Some entities get quite another name."""
        for kind, entities, rng in self._of_one_kind(20, [2500, 600], 1):
            rows = [
                {"name": alias, "gold": e["name"]}
                for e in entities
                for alias in e.get("aliases", ())
                if alias != e["name"]
                and alias[:1].isupper()
                and (" " in alias or rng.random() < 0.3)
            ]
            names = {entity["name"] for entity in entities}
            strangers = [e["name"] for e in self._kinds[kind] if e["name"] not in names]
            renamed = zip(
                rng.sample(strangers, min(len(strangers), len(rows) // 5)), entities, strict=False
            )
            rows += [{"name": name, "gold": entity["name"]} for name, entity in renamed]
            yield (
                self.index(kind, [Entity(e["name"]) for e in entities]),
                rng.sample(rows, min(len(rows), 400)),
            )

    def _anchor_synonyms(self) -> Iterator[tuple[Index, list[Json]]]:
        """Common nouns, with the words of their links as synonyms, of which some are held out."""
        rng = random.Random(10)
        terms = [e for e in self.wikipedia if sum(map(str.islower, e.get("aliases", ()))) > 1]
        for size in (200, 400, 1000, 4000):
            entities, rows = [], []
            for entity in rng.sample(terms, size):
                aliases = rng.sample([*entity["aliases"]], len(entity["aliases"]))
                if rng.random() < 0.4 and aliases[-1].lower() != entity["name"].lower():
                    rows.append({"name": aliases.pop(), "gold": entity["name"]})
                elif rng.random() < 0.4:
                    rows.append({"name": aliases[-1], "gold": entity["name"]})
                entities.append(Entity(entity["name"], aliases=aliases))
            yield self.index("synonyms", entities), rows

    def _damaged(self, kind: str, names: list[str], rng: random.Random) -> tuple[Index, list[Json]]:
        rows, known = [], {name.lower() for name in names}
        for name in rng.choices(names, k=min(300, 4 * len(names))):
            chance = rng.random()
            if chance > 0.25:
                rows.append(
                    {
                        "name": damage.respell(name, kind, rng) if chance > 0.35 else name,
                        "gold": name,
                    }
                )
            elif (other := damage.sibling(name, rng)).lower() not in known:
                rows.append({"name": other, "gold": None})
        for row in rows[::3]:  # a few words of text, which say nothing
            row |= {
                "mention": (name := row.pop("name")),
                "text": f"{rng.choice(_FRAMES)} {name} {rng.choice(_ENDS)}",
            }
        return self.index(kind, stray_counts([*map(Entity, names)], rng)), rows

    def _respelt(self) -> Iterator[tuple[Index, list[Json]]]:
        for kind, entities, rng in self._of_one_kind(72, [6, 15, 40, 15, 200, 1500], 2):
            yield self._damaged(kind, [entity["name"] for entity in entities], rng)

    def _terms(self) -> Iterator[tuple[Index, list[Json]]]:
        rng, words = random.Random(3), [word for word in [*common_words()][4000:] if len(word) > 5]
        for size in [6, 15, 40, 15, 200, 1500] * 6:
            yield self._damaged(
                "terms", damage.terms(rng.sample(words, 10 + size // 2), size, rng), rng
            )

    def _products(self) -> Iterator[tuple[Index, list[Json]]]:
        rng, words = (
            random.Random(4),
            [word for word in [*common_words()][300:6000] if len(word) > 3],
        )
        brands = [entity["name"].split()[0] for entity in self._kinds["company"]]
        for size in [10, 30, 100, 400, 1500] * 4:
            entities, rows = damage.products(brands, rng.sample(words, 40 + size), size, rng)
            yield self.index("products", names_alone(entities)), rows[:700]

    @cached_property
    def _whole(self) -> Linker:
        return Linker(self.encoder, Index.load(self.work / "index"))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {entity["name"]: at for at, entity in enumerate(self.wikipedia)}

    @cached_property
    def news(self) -> list[Json]:
        """Texts that the model was not trained on, so that their cosines are like a user's."""
        rng, rows = random.Random(5), []
        for file in sorted(self.data.glob("news/*-train.jsonl.gz")):
            own = read(file)
            rows += own if len(own) < 5000 else rng.sample(own, 6000)
        rng.shuffle(rows)
        return [own for row in rows if (own := self._cleaned(row, rng))["mentions"]]

    @cached_property
    def _originals(self) -> dict[str, str]:
        """A redirect is in the data as a copy of its target. Links to it mean the most linked copy."""
        described = [entity for entity in self.wikipedia if len(entity["description"]) >= 50]
        described.sort(key=lambda entity: sum(entity.get("aliases", {}).values()))
        most = {e["description"].lower(): e["name"] for e in described if e.get("aliases")}
        return {e["name"]: most.get(e["description"].lower(), e["name"]) for e in described}

    def _cleaned(self, row: Json, rng: random.Random, unknown_kept: float = UNKNOWN_KEPT) -> Json:
        mentions = [
            {
                "start": m["start"],
                "end": m["end"],
                "gold": self._originals.get(m["gold"], m["gold"]),
            }
            for m in row["mentions"]
            if m.get("named", True) and (m["gold"] in self._places or rng.random() < unknown_kept)
        ]
        lowered = row["text"].lower()
        is_lowered = rng.random() < 0.06 and len(lowered) == len(row["text"])
        return {"text": lowered if is_lowered else row["text"], "mentions": mentions}

    @cached_property
    def articles(self) -> list[Json]:
        """The running text of a dump's articles, less the links that the passages have too."""
        passages = read(self.data / "wikipedia/passages.jsonl.gz")
        trained = {(p["page"], m["gold"]) for p in passages for m in p["mentions"]}
        rng, rows = random.Random(6), []
        with bz2.open(self.data / "wikipedia/dump-sample.xml.bz2") as file:
            pages = [page for _, page in ElementTree.iterparse(file) if page.tag.endswith("}page")]
        for page in pages:
            wikitext = re.sub(
                r"<ref[^>]*/>|<ref.*?</ref>", "", page.findtext(".//{*}text") or "", flags=re.S
            )
            paragraphs = [
                own for own in wikitext.split("\n") if len(own) > 150 and own[0].isalpha()
            ]
            for at in range(0, len(paragraphs), 3):
                text, links = "", []
                for node in mwparserfromhell.parse("\n\n".join(paragraphs[at : at + 3])).nodes:
                    start, text = len(text), text + str(node.__strip__() or "")
                    if isinstance(node, mwparserfromhell.nodes.Wikilink) and text[start:].strip():
                        gold = (target := str(node.title).strip())[:1].upper() + target[1:]
                        if (page.findtext("{*}title"), gold) not in trained:
                            links.append({"start": start, "end": len(text), "gold": gold})
                rows.append(self._cleaned({"text": text, "mentions": links}, rng, 1))
        return [row for row in rows if row["mentions"]]

    def _text(self, rows: list[Json]) -> Labelled:
        return collect(self._whole, rows)

    def _passages(self) -> Labelled:
        """Those of one page in forty, against counts without their links and less some rare entities."""
        rows = read(self.data / "wikipedia/passages.jsonl.gz")
        rows, rng = (
            [row for row in rows if zlib.crc32(row["page"].encode()) % 40 == 0],
            random.Random(8),
        )
        own = Counter(
            (r["text"][m["start"] : m["end"]], m["gold"]) for r in rows for m in r["mentions"]
        )
        linked, entities = {gold for _, gold in own}, []
        for entity in self.wikipedia:
            name = entity["name"]
            counts = {
                a: c - own[a, name]
                for a, c in entity.get("aliases", {}).items()
                if c > own[a, name]
            }
            if name not in linked or rng.random() > 0.45 / (1 + sum(counts.values())) ** 0.4:
                entities.append(Entity(name, entity["description"], aliases=counts))
        folder = self.work / "indexes/passages"
        if not folder.exists():
            self._part(entities).save(folder)
        for mention in (mention for row in rows for mention in row["mentions"]):
            mention["gold"] = self._originals.get(mention["gold"], mention["gold"])
        return collect(Linker(self.encoder, Index.load(folder)), rows)

    def _headlines(self) -> Labelled:
        """A few words of context: the mention's own or, to mislead, another place's."""
        rng, rows = random.Random(9), []
        found = [
            (row["text"], m) for row in self.news[1::2] + self.articles for m in row["mentions"]
        ]
        # A headline is mostly about things that are well known.
        found = [own for own in found if own[1]["gold"] in self._places or rng.random() < 0.25]
        for text, mention in rng.sample(found, 9000):
            words, start, end = (
                text[mention["start"] : mention["end"]],
                mention["start"],
                mention["end"],
            )
            if rng.random() < 0.35:
                start = end = rng.choice([0, *(gap.start() for gap in re.finditer(" ", text))])
            before = " ".join([*text[:start].split()[::-1][: rng.randint(0, 8)][::-1], ""])
            line = " ".join([before + words, *text[end:].split()[: rng.randint(1, 10)]])
            cased = rng.choice([line] * 6 + [line.lower(), line.title()])
            span = {"start": len(before), "end": len(before + words), "gold": mention["gold"]}
            rows.append(span | {"text": cased if len(cased) == len(line) else line})
        return collect(self._whole, rows)

    def _news_as_names(self) -> Labelled:
        rows = [{**m, "text": row["text"]} for row in self.news[1::2] for m in row["mentions"]]
        return collect(self._whole, bare(rows[:6000]))

    @cached_property
    def _vectors(self) -> pa.Table:
        return pq.read_table(self.work / "vectors.parquet").combine_chunks()

    def _part(self, entities: list[Entity]) -> Index:
        """An index of some of Wikipedia's entities, from their stored vectors."""
        with tempfile.TemporaryDirectory() as folder:
            own = self._vectors.take([self._places[entity.id] for entity in entities])
            pq.write_table(own, path := Path(folder, "vectors.parquet"))
            return Index.build(entities, self.encoder, vectors=path, exact=len(entities) < 20_000)

    @cached_property
    def _namesakes(self) -> dict[str, Counter[str]]:
        """How often each title, without its qualifier, or alias means each entity."""
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for entity in self.wikipedia:
            if self._originals.get(name := entity["name"], name) == name:
                found[re.split(r" \(|, ", name)[0].lower()][name] += 0.3
                for alias, count in entity.get("aliases", {}).items():
                    found[alias.lower()][name] += count
        return found

    def _uncounted(self, count: int, documents: int, strangers: int) -> Labelled:
        """Curated catalogues: the usual synonyms or none, some namesakes, and hardly a count."""
        rng, parts = random.Random(count), []
        for _ in range(count):
            rows = rng.sample(self.news[1::2], documents)
            rows = [row for row in rows if len(row["text"]) < 3000]
            mentions = [
                (r["text"][m["start"] : m["end"]].lower(), m["gold"])
                for r in rows
                for m in r["mentions"]
            ]
            names = {
                gold
                for _, gold in mentions
                if gold in self._places and zlib.crc32(f"{gold}{len(parts)}".encode()) % 6
            }
            for words, _ in dict.fromkeys(mentions):
                others = sorted(self._namesakes.get(words, ()))
                names.update(rng.sample(others, min(len(others), rng.choice([0, 1, 1, 3]))))
            names.update(entity["name"] for entity in rng.sample(self.wikipedia, strangers))
            counted, listed = rng.choice([0, 0, 0, 0.1, 1]) * (count > 1), rng.choice([0.5, 1])
            entities = [self._curated(name, counted, listed, rng) for name in sorted(names)]
            if count > 1 and rng.random() < 0.25:
                index = Index.build(
                    [Entity(e.name, aliases=e.aliases) for e in entities], self.encoder
                )
            else:
                index = self._part(entities)
            parts.append(collect(Linker(self.encoder, index), rows))
        return Labelled.concatenate(parts)

    def _parts(self) -> Labelled:
        """Small catalogues that lack most of a text's names, but have things named by a part of one."""
        rng, parts = random.Random(14), []
        for _ in range(100):
            rows, names = (
                rng.sample([r for r in self.news[1::2] if len(r["text"]) < 3000], 14),
                set(),
            )
            rows = [
                own
                | {"mentions": [m for m in own["mentions"] if own["text"][m["start"]].isupper()]}
                for own in rows
            ]
            for row, mention in [(own, m) for own in rows for m in own["mentions"]]:
                words = row["text"][mention["start"] : mention["end"]].lower().split()
                runs = [
                    " ".join(words[a:b])
                    for b in range(len(words) + 1)
                    for a in range(b)
                    if b - a < len(words)
                ]
                meanings = [
                    own.most_common(1)[0][0] for run in runs if (own := self._namesakes.get(run))
                ]
                names.update(rng.sample(meanings, min(len(meanings), 2)))
                if (
                    mention["gold"] in self._places
                    and zlib.crc32(f"{mention['gold']}{len(parts)}".encode()) % 2
                ):
                    names.add(mention["gold"])
            listed = rng.choice([0, 1])
            index = self._part([self._curated(name, 0, listed, rng) for name in sorted(names)])
            parts.append(collect(Linker(self.encoder, index), rows))
        return Labelled.concatenate(parts)

    def _terms_in_text(self) -> Iterator[tuple[Index, list[Json]]]:
        """Described common nouns, of which the catalogue lists only some wordings.

        Half get a description of a few words, since the model knows little of a user's own field.
        """
        rng, texts = random.Random(15), []
        for row in (
            self.news + self.articles + read(self.data / "wikipedia/passages.jsonl.gz")[::12]
        ):
            mentions = [
                mention
                for mention in row["mentions"]
                if (words := row["text"][mention["start"] : mention["end"]]).islower()
                and mention["gold"] in self._places
                and mention["gold"].split(" (")[0][1:].islower()
                and (words != mention["gold"].lower() or rng.random() < 0.3)
            ]
            texts += [(row["text"], mentions)] * bool(mentions and len(row["text"]) < 3000)
        terms = sorted({mention["gold"] for _, mentions in texts for mention in mentions})
        for number, size in enumerate((300, 300, 1000, 1000, 3000, 3000)):
            entities = []
            for name in rng.sample(terms, min(size, len(terms))):
                entity = self.wikipedia[self._places[name]]
                aliases = [own for own in entity.get("aliases", ()) if rng.random() < 0.3]
                description = self._note(name, rng) if number % 2 else entity["description"]
                entities.append(Entity(name, description, aliases=aliases))
            names, rows = {entity.name for entity in entities}, [{"text": "", "mentions": []}]
            for text, mentions in rng.sample(texts, len(texts)):
                if (own := [m for m in mentions if m["gold"] in names]) and len(rows) < 150:
                    shift = len(rows[-1]["text"])  # several make a document, as long as an abstract
                    moved = [
                        m | {"start": m["start"] + shift, "end": m["end"] + shift} for m in own
                    ]
                    rows[-1] = {
                        "text": f"{rows[-1]['text']}{text} ",
                        "mentions": rows[-1]["mentions"] + moved,
                    }
                    rows += [{"text": "", "mentions": []}] * (rng.random() < 0.15)
            yield self.index("terms", entities) if number % 2 else self._part(entities), rows

    def _among_namesakes(self, in_table: bool) -> Labelled:
        """Small catalogues in which each name has up to four meanings, and none is the usual one."""
        rng, parts, uses = random.Random(11 + in_table), [], defaultdict(lambda: defaultdict(list))
        passages = read(self.data / "wikipedia/passages.jsonl.gz")[::8]
        for row in self.news + self.articles + passages:
            for mention in row["mentions"]:
                uses[row["text"][mention["start"] : mention["end"]]][mention["gold"]].append(
                    (row, mention)
                )
        meanings = {words: [g for g in own if g in self._places] for words, own in uses.items()}
        ambiguous = [words for words, own in meanings.items() if len(own) > 1]
        plain = [words for words, own in meanings.items() if len(own) == 1]
        for _ in range(120):
            aliases, rows = defaultdict(list), []
            size = rng.choice([3, 8, 24])
            for words in rng.sample(ambiguous, size) + rng.sample(plain, size):
                golds = rng.sample(meanings[words], min(4, len(meanings[words])))
                for gold in golds[rng.random() < (0.35 if golds[1:] else 0.1) :]:
                    aliases[gold] += [words] * (gold.split(" (")[0] != words)
                for gold in golds:
                    row, mention = rng.choice(uses[words][gold])
                    start, reach = mention["start"], rng.choice([30, 80, 300])
                    left = max(0, start - reach)
                    text = row["text"][left : mention["end"] + reach]
                    span = {"text": text, "start": start - left, "end": mention["end"] - left}
                    note = {"name": words, "description": self._note(gold, rng)}
                    rows.append((note if in_table else span) | {"gold": gold})
            described = (
                (name, self.wikipedia[self._places[name]]["description"]) for name in aliases
            )
            entities = [Entity(name, own, aliases=aliases[name]) for name, own in described]
            parts.append(
                collect(Linker(self.encoder, self._part(stray_counts(entities, rng))), rows)
            )
        return Labelled.concatenate(parts)

    def _invented(self) -> Iterator[tuple[Index, list[Json]]]:
        """Described things under names that the model has never seen, as a firm's or a lab's are."""
        rng, words = random.Random(13), [word for word in [*common_words()][4000:] if len(word) > 5]
        found = [
            (r["text"], m) for r in self.news for m in r["mentions"] if m["gold"] in self._places
        ]
        for size in [6, 15, 40, 100] * 10:
            names = list(dict.fromkeys(damage.invent(words, rng) for _ in range(size)))
            entities, rows = [], []
            for name, (text, mention) in zip(names, rng.sample(found, len(names)), strict=True):
                description = self.wikipedia[self._places[mention["gold"]]]["description"]
                description = re.split(" (?:is|was) ", description, maxsplit=1)[-1][:100]
                entities.append(Entity(name, description))
                written = damage.respell(name, "", rng) if rng.random() < 0.2 else name
                before, after = text[: mention["start"]][-80:], text[mention["end"] :][:80]
                span = {"start": len(before), "end": len(before + written), "gold": name}
                rows.append(span | {"text": before + written + after})
            yield self.index("invented", entities), rows

    def _note(self, name: str, rng: random.Random) -> str:
        """A few words, such as someone might put beside a name in a sheet."""
        entity = self.wikipedia[self._places[name]]
        if rng.random() < 0.3:
            return " ".join(rng.sample(self._everyday_words, rng.randint(1, 3)))
        said = re.split(r" (?:is|was|are|were) (?:an? |the )?", entity["description"], maxsplit=1)
        words = " ".join(said[-1].split()[rng.randint(0, 2) :][: rng.randint(2, 5)])
        return rng.choice(
            [words, rng.choice([words, *entity.get("categories", ()), *entity.get("types", ())])]
        )

    @cached_property
    def _everyday_words(self) -> list[str]:
        return [*common_words()][200:4000]

    def _curated(self, name: str, counted: float, listed: float, rng: random.Random) -> Entity:
        entity = self.wikipedia[self._places[name]]
        counts = entity.get("aliases", {}) if rng.random() < listed else {}
        usual = {
            alias: count for alias, count in counts.items() if count >= 0.1 * max(counts.values())
        }
        return Entity(
            name, entity["description"], aliases=usual if rng.random() < counted else [*usual]
        )

    def _given(self) -> Labelled:
        """Each mention with up to ten candidates, as a retriever that goes by names would give them."""
        rng, rows, lists = random.Random(7), [], [[]]
        for row in self.news[1::2][:2500]:
            mentions = []
            for mention in row["mentions"][:20]:
                words, gold = (
                    row["text"][mention["start"] : mention["end"]].lower(),
                    mention["gold"],
                )
                mass = Counter(
                    {
                        n: 0.02 * c**0.5
                        for w in words.split()
                        for n, c in self._namesakes.get(w, Counter()).most_common(6)
                    }
                )
                mass.update(self._namesakes.get(words, {}))
                if (
                    gold in self._places and rng.random() < 0.85
                ):  # a user's retriever has seen more links
                    mass[gold] += 1 + sum(mass.values()) * rng.expovariate(1.5)
                best = sorted(
                    mass, key=lambda name, mass=mass: -mass[name] * rng.lognormvariate(0, 0.6)
                )[:10]
                if (
                    rng.random() < 0.025
                ):  # someone else's candidates, so that a lone one must earn its link
                    best = rng.choice(lists)[: rng.randint(1, 3)]
                elif gold not in best and rng.random() < 0.98:
                    continue
                lists.append(best)
                by_rank = rng.random() < 0.6 or not set(best) <= set(mass)
                priors = [1 / rank if by_rank else mass[name] for rank, name in enumerate(best, 1)]
                offered = (
                    best
                    if rng.random() < 0.15
                    else [{"id": n, "prior": p} for n, p in zip(best, priors, strict=True)]
                )
                mentions.append(
                    mention | {"candidates": offered, "gold": gold if gold in best else None}
                )
            rows.append({"text": row["text"], "mentions": mentions})
        names = sorted({name for own in lists for name in own})
        index = self._part(
            [Entity(name, self.wikipedia[self._places[name]]["description"]) for name in names]
        )
        return collect(Linker(self.encoder, index), rows)


_FRAMES = ("The report mentions", "They wrote about", "We have seen", "There is a note on")
_ENDS = ("again.", "in May.", "and more.", "twice this year.")
