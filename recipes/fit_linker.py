"""Fit a model's scoring weights on Wikipedia's passages, and store them in its folder.

    typevec embed DATA/wikipedia/entities.jsonl.gz -o vectors.parquet --model MODEL
    python recipes/fit_linker.py DATA vectors.parquet MODEL

`docs/linking.md` explains the method. No file of DATA/linking is read.
"""

import argparse
import gzip
import random
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from linker_examples import Json, kind_of, roughen
from unseen_links import allowance, dump_links

from typevec import Encoder, Entity, Index, Linker, Mention
from typevec.files.memory import as_rows
from typevec.linking import scoring
from typevec.linking.calibration import Labelled, label
from typevec.linking.pairs import SIGNALS

PULL = 1.0
STRANGERS = 30_000  # entities in a catalogue besides those that the passages link to
# Only the signals that every giver of candidates has.
NOT_GIVEN = ("popularity", "longer mention is NIL")


@dataclass
class World:
    """The held-out passages, and a knowledge base that has never seen their links."""

    encoder: Encoder
    entities: list[Json]
    vectors: pa.Table
    counts: Counter[tuple[str, str]]
    rows: list[Json]
    hidden: set[str]
    rng: random.Random

    def index(self, situation: str) -> Index:
        """`whole` has every entity; the others lack the hidden ones, whose mentions are NIL."""
        linked = {m["gold"] for row in self.rows for m in row.get("mentions", [row])}
        share = STRANGERS / len(self.entities) if situation in ("described", "names") else 1
        chosen = [
            (situation == "whole" or e["name"] not in self.hidden)
            and (e["name"] in linked or self.rng.random() < share)
            for e in self.entities
        ]
        entities = [
            self._entity(e, situation) for e, c in zip(self.entities, chosen, strict=True) if c
        ]
        if situation == "names":
            return Index.build(entities, self.encoder)
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(self.vectors.filter(chosen), path := Path(folder, "vectors.parquet"))
            return Index.build(entities, self.encoder, vectors=path)

    def _entity(self, entity: Json, situation: str) -> Entity:
        name = entity["name"]
        aliases = {
            a: self.counts[a, name] for a in entity.get("aliases", ()) if self.counts[a, name]
        }
        if situation in ("counted", "whole"):
            return Entity(name, entity["description"], aliases=aliases)
        # A curated catalogue lists the usual synonyms, or none, and no counts.
        usual = [a for a, count in aliases.items() if count >= 0.1 * max(aliases.values())]
        description = entity["description"] if situation == "described" else ""
        return Entity(name, description, aliases=usual if self.rng.random() < 0.7 else ())


def with_candidates(world: World, linker: Linker) -> list[Json]:
    """The rows, with ten candidates a mention as a name-based retriever would give them."""
    rows = orjson.loads(orjson.dumps(world.rows))
    mentions = iter([m for row in rows for m in row.get("mentions", [row])])
    for _, evidence in linker.evidence(as_rows(world.rows, "link")):
        pairs = evidence.gather(lambda p: np.zeros(len(p)), confident=np.inf)
        pairs = pairs.take(pairs["exact name"] + pairs["near name"] > 0)
        ids = evidence.labels(pairs.row, "id")
        mass = np.expm1(pairs["alias count"]) + 0.3 * pairs["exact name"]
        mass += 0.02 * pairs["similarity"] ** 2 * (1 + pairs["popularity"])
        bounds = np.searchsorted(pairs.mention, np.arange(len(evidence.mentions) + 1))
        for start, end in zip(bounds, bounds[1:], strict=False):
            mention = next(mentions)
            # A user's priors come from other text, so they fit less well than Wikipedia's own.
            noisy = {
                ids[at]: float(mass[at]) * world.rng.lognormvariate(0, 1.5)
                for at in range(start, end)
            }
            best = sorted(noisy, key=noisy.__getitem__, reverse=True)[:10]
            if mention["gold"] not in best and world.rng.random() < 0.6:
                best.insert(world.rng.randint(0, len(best)), mention["gold"])
            by_rank = world.rng.random() < 0.5 or not set(best) <= set(noisy)
            priors = [1 / rank if by_rank else noisy[c] for rank, c in enumerate(best, 1)]
            mention["candidates"] = [
                {"id": c, "prior": p} for c, p in zip(best, priors, strict=True)
            ]
    return rows


def fit_situation(
    situation: str, linker: Linker, rows: list[Json], lower: Callable[[Labelled], None]
) -> dict[str, dict[str, float]]:
    """Which candidates are sought depends on the weights, so they are gathered twice."""
    frozen = NOT_GIVEN if situation == "given" else ()
    zero = weights = np.zeros(len(SIGNALS))
    for _ in range(1 if situation == "given" else 2):
        own = {**scoring.as_mapping(weights), "base": float(weights[0]) or -1.0}
        linker.index.header = replace(linker.index.header, scoring={"found": own, "given": own})
        labelled = label(linker, as_rows(rows, "link"))
        lower(labelled)
        weights = scoring.fit(labelled.pairs, labelled.is_gold, zero, PULL, frozen)
    wary = scoring.fit(labelled.pairs, labelled.is_gold, zero, PULL, frozen + scoring.TRUSTED_ONLY)
    print(
        f"{situation}: {len(labelled.is_nil):,} mentions, {labelled.is_nil.mean():.0%} NIL; "
        f"fitted accuracy {labelled.right(weights).mean():.1%}, wary {labelled.right(wary).mean():.1%}"
    )
    return {"trusted": scoring.as_mapping(weights), "wary": scoring.as_mapping(wary)}


def is_held_out(page: str) -> bool:
    return zlib.crc32(page.encode()) % 20 == 0


def links_of(passages: list[Json]) -> list[tuple[Mention, str]]:
    return [
        (Mention(p["text"], m["start"], m["end"]), m["gold"])
        for p in passages
        for m in p["mentions"]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "vectors", "model"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    rng, encoder, wikipedia = random.Random(0), Encoder.load(args.model), args.data / "wikipedia"
    entities, passages = (
        [*map(orjson.loads, gzip.open(wikipedia / f"{name}.jsonl.gz"))]
        for name in ("entities", "passages")
    )
    held_out = [passage for passage in passages if is_held_out(passage["page"])]
    all_counts = Counter((mention.words, gold) for mention, gold in links_of(passages))
    counts = all_counts - Counter((mention.words, gold) for mention, gold in links_of(held_out))
    uses = Counter[str]()
    for (_, gold), count in counts.items():
        uses[gold] += count
    # What a knowledge base lacks is mostly what is seldom linked.
    hidden = {e["name"] for e in entities if rng.random() < 0.6 / (1 + uses[e["name"]]) ** 0.4}
    kinds = {entity["name"]: kind_of(entity) for entity in entities}
    rows = [row for passage in held_out for row in roughen(passage, kinds, rng)]
    hidden &= {m["gold"] for passage in held_out for m in passage["mentions"]}
    world = World(encoder, entities, pq.read_table(args.vectors), counts, rows, hidden, rng)

    whole = world.index("whole")
    trained = {(p["page"], m["gold"]) for p in passages for m in p["mentions"]}
    new = dump_links(wikipedia / "dump-sample.xml.bz2", kinds)
    unseen = [link for page, link in new if (page, link[1]) not in trained]
    deflate = allowance(encoder, whole, links_of(held_out[::3]), unseen, all_counts)
    own = [(m.words, l["gold"]) for r in as_rows(rows, "link") for m, l in zip(r.items, r.labels)]
    other_uses = np.array([all_counts[link] - 1 for link in own])

    def lower(labelled: Labelled) -> None:
        pairs, gold = labelled.pairs, labelled.is_gold
        pairs["cosine"][gold] = deflate(pairs["cosine"][gold], other_uses[pairs.mention[gold]])
        scoring.derive_cosine_signals(pairs)

    given = Linker(encoder, whole)
    table = {"given": fit_situation("given", given, with_candidates(world, given), lower)}
    for situation in ("counted", "described", "names"):
        linker = Linker(encoder, world.index(situation))
        table[situation] = fit_situation(situation, linker, rows, lower)
    scoring.save_table(args.model, table)


if __name__ == "__main__":
    main()
