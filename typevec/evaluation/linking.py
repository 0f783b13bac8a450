"""Linking: accuracy, candidate recall and NIL, beside the most frequent entity."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from typevec.errors import InputError
from typevec.evaluation.figures import Report, bootstrap, mean
from typevec.files.memory import as_rows
from typevec.files.results import with_keys
from typevec.files.rows import Row, labels_of
from typevec.index.lexicon import TITLE
from typevec.linking.batch import Batch
from typevec.linking.labelled import Golds
from typevec.linking.linker import Linker
from typevec.linking.links import Link, to_links
from typevec.linking.retrieval import MOST_NAMESAKES
from typevec.names.columns import Names
from typevec.names.strings import short_hashes
from typevec.names.words import form_of
from typevec.records import MAX_CANDIDATES, Mention, as_candidates

_BINS, _COMMONEST = 10, 8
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
        raise InputError("there are no labelled mentions: none has a `gold`")
    report = summarise(found)
    if rules:
        before = list(outcomes(linker.with_rules(None), valid))
        labelled = (
            (row.id, *own) for row in valid for own in zip(row.items, labels_of(row), strict=True)
        )
        mentions = [
            (row_id, m) for row_id, m, gold in labelled if isinstance(m, Mention) and gold != ""
        ]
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


def checker(linker: Linker) -> Callable[[Row], object]:
    """Refuses a row that cannot be linked, or whose labels cannot be read."""

    def check(row: Row) -> None:
        labels_of(row)
        linker.check(row)

    return check


def outcomes(
    linker: Linker, rows: Iterable[Row], on_error: OnError | None = None
) -> Iterator[Outcome]:
    """Of the mentions that have a label."""
    options = replace(linker.options, top=MAX_CANDIDATES, explain=on_error is not None)
    document, text = -1, None
    for batch in linker.batches(rows, options):
        golds, usual = Golds.of(batch), _most_frequent(batch)
        links = to_links(with_keys(batch.rows, linker.table(batch, options), {}))
        for at, link in enumerate(link for link in links if link.mention is not None):
            mention, gold, lacking = batch.mentions[at], golds.ids[at], bool(golds.is_unknown[at])
            document, text = document + (mention.text != text), mention.text
            if not golds.is_labelled[at]:
                continue
            if on_error and link.entity != gold:
                on_error(_miss(batch, at, link, golds.labels[at] if lacking else gold, lacking))
            offered = any(candidate.entity == gold for candidate in link.candidates)
            yield Outcome(document, gold, lacking, offered, link.entity, link.confidence, usual[at])


def _most_frequent(batch: Batch) -> list[str | None]:
    """The given candidate with the highest prior, or the entity most often called exactly so."""
    written = [mention.words for mention in batch.mentions]
    catalogue, names = batch.catalogue, Names([*map(form_of, written)])
    at, forms = catalogue.with_keys(names.keys("letters"), MOST_NAMESAKES)
    owner, found = catalogue.spellings(forms, _COMMONEST)
    is_title, owner = found["flags"] & TITLE > 0, at[owner]
    as_written = found["written"] == short_hashes(pa.array(written, pa.string()))[owner]
    ids = catalogue.labels(found["row"].astype(np.int64), "id")
    ranked = sorted(
        zip(owner, ~as_written, -found["count"], ~is_title, ids, strict=True), reverse=True
    )
    best: dict[int, str | None] = {int(own): entity for own, *_, entity in ranked}
    for place, mention in enumerate(batch.mentions):
        if mention.candidates is not None:
            given = as_candidates(mention.candidates)
            best[place] = min(given, key=lambda c: (-(c.prior or 0), c.id)).id if given else None
    return [best.get(place) for place in range(len(batch))]


def _miss(batch: Batch, at: int, link: Link, gold: str | None, lacking: bool) -> dict[str, Any]:
    mention = batch.mentions[at]
    shown = [c for rank, c in enumerate(link.candidates) if rank == 0 or c.entity == gold]
    types = batch.types.top(at, _TYPES_SHOWN)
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
