"""Fit a model's scoring weights on Wikipedia's passages, and store them in its folder.

    typevec embed DATA/wikipedia/entities.jsonl.gz -o vectors.parquet --model MODEL
    python recipes/fit_linker.py DATA vectors.parquet MODEL

`docs/linking.md` explains the method. No file of DATA/linking is read.
"""

import argparse
import gzip
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from linker_examples import Json, kind_of, roughen
from unseen_links import allowance, dump_links

from typevec import Candidate, Encoder, Entity, Index, Linker, Mention
from typevec.files.memory import as_rows
from typevec.files.rows import Row
from typevec.linking import scoring
from typevec.linking.calibration import Labelled, golds, label
from typevec.linking.evidence import Evidence
from typevec.training.corpus import is_held_out

Chunks = list[tuple[list[Row], Evidence]]
Lower = Callable[[Labelled], None]

PULL = 1.0
# HIDDEN and PRIOR were chosen on the development half of the linking sets; see `benchmarks/linking.py`.
HIDDEN = 0.45  # the chance that an entity with no other link is left out of the knowledge base
PRIOR = 1.5  # the weight of a given log prior, which made-up priors cannot tell
NOISE = 0.5  # of those made-up priors, in nats
RECALLED = 0.9  # the chance that a gold entity is put back among candidates that lack it
ASTRAY = 0.04
STRANGERS = 30_000  # entities in a catalogue besides those that the passages link to
# Inline candidates lack the last two, and the first would only repeat `base`.
NOT_GIVEN = ("given", "popularity", "longer mention is NIL")


@dataclass
class World:
    """The held-out passages, and a knowledge base that has never seen their links."""

    encoder: Encoder
    entities: list[Json]
    vectors: pa.Table
    counts: Counter[tuple[str, str]]
    linked: set[str]
    hidden: set[str]
    copies: set[str]
    rng: random.Random

    @cached_property
    def uses_of_words(self) -> Counter[str]:
        uses = Counter[str]()
        for (words, _), count in self.counts.items():
            uses[words] += count
        return uses

    def index(self, situation: str) -> Index:
        """`whole` and `given` have every entity; the others lack the hidden ones, whose mentions are NIL."""
        share = STRANGERS / len(self.entities) if situation in ("described", "names") else 1
        copies = self.copies if situation in ("described", "names") else set()
        chosen = [
            (situation in ("whole", "given") or e["name"] not in self.hidden)
            and e["name"] not in copies
            and (e["name"] in self.linked or self.rng.random() < share)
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
        if situation == "given":
            return Entity(name, entity["description"][:150])
        if situation in ("counted", "whole"):
            return Entity(name, entity["description"], aliases=aliases)
        # A curated catalogue lists the usual synonyms, or none, and no counts.
        usual = [
            a
            for a, count in aliases.items()
            if count >= 0.1 * max(aliases.values()) and count >= 0.3 * self.uses_of_words[a]
        ]
        description = entity["description"] if situation == "described" else ""
        return Entity(name, description, aliases=usual if self.rng.random() < 0.7 else ())


def with_candidates(world: World, chunks: Chunks) -> Chunks:
    """Each mention with ten candidates, as a retriever that goes by names would give them."""
    given, lists = [], []
    for rows, evidence in chunks:
        mentions = []
        right = [gold for row in rows for gold in golds(row)]
        pairs = evidence.gather(lambda p: np.zeros(len(p)), confident=np.inf)
        pairs = pairs.take(pairs["exact name"] + pairs["near name"] > 0)
        ids = evidence.labels(pairs.row, "id")
        mass = np.expm1(pairs["alias count"]) + 0.3 * pairs["exact name"]
        mass += 0.02 * pairs["similarity"] ** 2 * (1 + pairs["popularity"])
        bounds = np.searchsorted(pairs.mention, np.arange(len(evidence.mentions) + 1))
        for mention, gold, start, end in zip(
            evidence.mentions, right, bounds, bounds[1:], strict=False
        ):
            # A user's priors come from other text, so they fit less well than Wikipedia's own.
            noisy = {
                ids[at]: float(mass[at]) * world.rng.lognormvariate(0, NOISE)
                for at in range(start, end)
            }
            best = sorted(noisy, key=noisy.__getitem__, reverse=True)[:10]
            if gold and gold not in best and world.rng.random() < RECALLED:
                best.insert(world.rng.randint(0, len(best)), gold)
            by_rank = world.rng.random() < 0.5 or not set(best) <= set(noisy)
            priors = [1 / rank if by_rank else noisy[c] for rank, c in enumerate(best, 1)]
            candidates, chance = [*map(Candidate, best, priors)], world.rng.random()
            if chance < ASTRAY:  # someone else's candidates, so that a lone one must earn its link
                candidates = world.rng.choice(lists or [[]])[: world.rng.randint(1, 3)]
            lists.append(candidates)
            mentions.append(replace(mention, candidates=candidates))
        given.append((rows, replace(evidence, mentions=mentions)))
    return given


def originals(entities: list[Json], uses: Counter[str]) -> dict[str, str]:
    """A redirect is in the data as a copy of its target. Links to it mean the most linked copy."""
    by_uses = sorted(
        (e for e in entities if len(e["description"]) >= 50), key=lambda e: uses[e["name"]]
    )
    most_linked = {entity["description"].lower(): entity["name"] for entity in by_uses}
    return {entity["name"]: most_linked[entity["description"].lower()] for entity in by_uses}


def fit_situation(
    situation: str, linker: Linker, chunks: Chunks, lower: Lower
) -> dict[str, dict[str, float]]:
    """Which candidates are sought depends on the weights, so they are gathered twice."""
    frozen = (*NOT_GIVEN, "prior") if situation == "given" else ()
    start = weights = scoring.as_array({"prior": PRIOR * (situation == "given")})
    for _ in range(1 if situation == "given" else 2):
        own = {**scoring.as_mapping(weights), "base": float(weights[0]) or -1.0}
        linker.index.header = replace(linker.index.header, scoring={"found": own, "given": own})
        labelled = label(
            linker, ((r, replace(e, catalogue=linker.index.catalogue)) for r, e in chunks)
        )
        lower(labelled)
        weights = scoring.fit(labelled.pairs, labelled.is_gold, start, PULL, frozen)
    wary = scoring.fit(labelled.pairs, labelled.is_gold, start, PULL, frozen + scoring.TRUSTED_ONLY)
    print(
        f"{situation}: {len(labelled.is_nil):,} mentions, {labelled.is_nil.mean():.0%} NIL",
        flush=True,
    )
    return {"trusted": scoring.as_mapping(weights), "wary": scoring.as_mapping(wary)}


def links_of(passages: list[Json]) -> list[tuple[Mention, str]]:
    return [
        (Mention(p["text"], m["start"], m["end"]), m["gold"])
        for p in passages
        for m in p["mentions"]
    ]


def prepare(data: Path, vectors: Path, encoder: Encoder) -> tuple[World, Chunks, Lower]:
    rng, wikipedia = random.Random(0), data / "wikipedia"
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
    kinds = {entity["name"]: kind_of(entity) for entity in entities}
    rows = [row for passage in held_out for row in roughen(passage, kinds, rng)]
    own = [
        (m.words, g) for r in as_rows(rows, "link") for m, g in zip(r.items, golds(r), strict=True)
    ]
    other_uses = np.array([all_counts[link] - 1 for link in own])
    original, linked = originals(entities, uses), set()
    copies = {name for name in original if uses[name] < uses[original[name]]}
    for mention in (mention for row in rows for mention in row.get("mentions", [row])):
        if mention["gold"] in copies:
            mention["gold"] = original[mention["gold"]]
        linked.add(mention["gold"])
    # What a knowledge base lacks is mostly what is seldom linked.
    hidden = {name for name in sorted(linked) if rng.random() < HIDDEN / (1 + uses[name]) ** 0.4}
    world = World(encoder, entities, pq.read_table(vectors), counts, linked, hidden, copies, rng)

    linker = Linker(encoder, world.index("whole"))
    trained = {(p["page"], m["gold"]) for p in passages for m in p["mentions"]}
    new = dump_links(wikipedia / "dump-sample.xml.bz2", kinds)
    unseen = [link for page, link in new if (page, link[1]) not in trained]
    deflate = allowance(encoder, linker.index, links_of(held_out[::3]), unseen, all_counts)

    def lower(labelled: Labelled) -> None:
        pairs, gold = labelled.pairs, labelled.is_gold
        cosine, factor = pairs["cosine"], np.ones(len(other_uses))
        lowered = deflate(cosine[gold], other_uses[pairs.mention[gold]])
        factor[pairs.mention[gold]] = lowered / np.maximum(cosine[gold], 1e-6)
        # The gold's rivals resemble it, and so have a part of its excess.
        cosine *= factor[pairs.mention] ** np.where(gold, 1, 0.5)
        scoring.derive_cosine_signals(pairs)

    return world, list(linker.evidence(as_rows(rows, "link"))), lower


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "vectors", "model"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    world, chunks, lower = prepare(args.data, args.vectors, Encoder.load(args.model))
    # Inline candidates seldom bring aliases, so their fit must not lean on any.
    bare = Linker(world.encoder, world.index("given"))
    table = {"given": fit_situation("given", bare, with_candidates(world, chunks), lower)}
    for situation in ("counted", "described", "names"):
        linker = Linker(world.encoder, world.index(situation))
        table[situation] = fit_situation(situation, linker, chunks, lower)
    scoring.save_table(args.model, table)


if __name__ == "__main__":
    main()
