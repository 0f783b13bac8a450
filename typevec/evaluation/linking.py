"""Linking: accuracy, candidate recall and NIL, beside the most frequent entity."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from typevec.errors import InputError
from typevec.evaluation.figures import Report, bootstrap, mean
from typevec.files.memory import as_rows
from typevec.files.rows import Row
from typevec.index.names import TITLE, spelling_hash
from typevec.linking.calibration import golds
from typevec.linking.evidence import Evidence
from typevec.linking.linker import Linker
from typevec.linking.links import Link, to_links
from typevec.names.spelling import fold
from typevec.records import MAX_CANDIDATES, Mention, as_candidates

_BINS = 10
_CONTEXT, _TYPES_SHOWN = 150, 12

OnError = Callable[[dict[str, Any]], object]


@dataclass(frozen=True, slots=True)
class Outcome:
    """`gold` is None for NIL, as it is for an entity that the knowledge base lacks."""

    document: int
    gold: str | None
    gold_is_lacking: bool
    gold_is_candidate: bool
    entity: str | None
    confidence: float | None
    most_frequent: str | None


def evaluate_linking(
    linker: Linker, rows: Iterable[Any], on_error: OnError | None = None
) -> Report:
    """With rules, it also links without them, to tell what each one fixed and broke."""
    valid: Iterable[Row] = as_rows(rows, "link")
    rules = linker.encoder.rules
    if rules:
        valid = list(valid)
    found = list(outcomes(linker, valid, on_error))
    if not found:
        raise InputError("there are no labelled mentions")
    report = summarise(found)
    if rules:
        before = list(outcomes(linker.with_rules(None), valid))
        mentions = [(row.id, m) for row in valid for m in row.items if isinstance(m, Mention)]
        effects: list[dict[str, Any]] = [
            {"rule": rule.name, "fired": 0, "fixed": [], "broke": []} for rule in rules.rules
        ]
        fired = rules.fired([mention for _, mention in mentions])
        for (row_id, mention), own, old, new in zip(mentions, fired, before, found, strict=True):
            for effect in (effects[at] for at in own):
                effect["fired"] += 1
                if (old.entity == old.gold) != (new.entity == new.gold):
                    change = {"id": row_id, "start": mention.start, "mention": mention.words}
                    change |= {"before": old.entity, "after": new.entity}
                    effect["fixed" if new.entity == new.gold else "broke"].append(change)
        report.figures["accuracy_without_rules"] = summarise(before).figures["accuracy"]
        report.details["rules"] = effects
    return report


def summarise(found: list[Outcome]) -> Report:
    right = np.array([o.entity == o.gold for o in found])
    is_nil, said_nil = np.array([(o.gold is None, o.entity is None) for o in found]).T
    offered, baseline = np.array(
        [(o.gold_is_candidate, o.most_frequent == o.gold) for o in found]
    ).T
    confidence = np.array([o.confidence for o in found], float)
    band = np.minimum(np.nan_to_num(confidence) * _BINS, _BINS - 1).astype(int)

    def statistics(drawn: np.ndarray) -> dict[str, float]:
        return {
            "accuracy": mean(right, drawn),
            "most_frequent_accuracy": mean(baseline, drawn),
            "accuracy_without_nil": mean(right, drawn * ~is_nil),
            "candidate_recall": mean(offered, drawn * ~is_nil),
            "nil_precision": mean(is_nil, drawn * said_nil),
            "nil_recall": mean(said_nil, drawn * is_nil),
            "calibration_error": np.abs(np.bincount(band, drawn * (right - confidence))).sum()
            / drawn.sum(),
        }

    lacking = sum(o.gold_is_lacking for o in found)
    details = {"mentions": len(found), "nil": int(is_nil.sum()), "gold_not_in_kb": lacking}
    return Report(bootstrap(statistics, np.array([o.document for o in found])), details)


def outcomes(
    linker: Linker, rows: Iterable[Row], on_error: OnError | None = None
) -> Iterator[Outcome]:
    options = replace(linker.options, top=MAX_CANDIDATES, explain=on_error is not None)
    document, text = -1, None
    for chunk, evidence in linker.evidence(rows):
        gold = [entity for row in chunk for entity in golds(row)]
        known = evidence.catalogue.rows_of([entity or "" for entity in gold]) >= 0
        links = to_links(linker.table(chunk, evidence, options))
        links = (link for link in links if link.mention is not None)
        for at, (link, usual) in enumerate(zip(links, _most_frequent(evidence), strict=True)):
            mention = evidence.mentions[at]
            document, text = document + (mention.text != text), mention.text
            inline = any(
                not isinstance(c.entity, str) for c in as_candidates(mention.candidates or ())
            )
            lacking = gold[at] is not None and not known[at] and linker.has_index and not inline
            answer = None if lacking else gold[at]
            if on_error and link.entity != answer:
                on_error(_miss(evidence, at, link, gold[at], lacking))
            offered = any(candidate.entity == answer for candidate in link.candidates)
            yield Outcome(document, answer, lacking, offered, link.entity, link.confidence, usual)


def _most_frequent(evidence: Evidence) -> list[str | None]:
    """The given candidate with the highest prior, or the entity most often called exactly so."""
    mentions, catalogue = evidence.mentions, evidence.catalogue
    owner, postings = catalogue.postings([fold(mention.words) for mention in mentions])
    hashes = np.array([spelling_hash(mention.words) for mention in mentions], np.uint32)
    is_title, counts = postings["flags"] & TITLE > 0, postings["count"]
    as_written = postings["spelling"] == hashes[owner]
    ids = catalogue.labels(postings["row"].astype(np.int64), "id")
    ranked = sorted(zip(owner, ~as_written, -counts, ~is_title, ids, strict=True), reverse=True)
    best: dict[int, str | None] = {int(at): entity for at, *_, entity in ranked}
    for at, mention in enumerate(mentions):
        if mention.candidates is not None:
            given = as_candidates(mention.candidates)
            best[at] = min(given, key=lambda c: (-(c.prior or 0), c.id)).id if given else None
    return [best.get(at) for at in range(len(mentions))]


def _miss(
    evidence: Evidence, at: int, link: Link, gold: str | None, lacking: bool
) -> dict[str, Any]:
    mention = evidence.mentions[at]
    shown = [c for rank, c in enumerate(link.candidates) if rank == 0 or c.entity == gold]
    types = evidence.types.top(at, _TYPES_SHOWN)
    return {
        **{name: getattr(link, name) for name in ("id", "start", "end", "mention")},
        "context": mention.text[max(0, mention.start - _CONTEXT) : mention.end + _CONTEXT],
        "gold": gold,
        "gold_not_in_kb": lacking,
        "entity": link.entity,
        "confidence": link.confidence,
        "types": {name: round(probability, 4) for name, probability in types},
        "rules": link.rules or [],
        "candidates": shown,
    }
