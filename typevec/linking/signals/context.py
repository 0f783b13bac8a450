"""Signals of the words around a mention, of its types, and of the document's other mentions."""

import numpy as np

from typevec.linking.batch import Batch
from typevec.linking.pairs import Pairs, pair_keys
from typevec.names.comparison import Signals
from typevec.names.keywords import OF_NAME, RARE
from typevec.support.arrays import greatest, matching, places, sums


def shared_keywords(batch: Batch, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's keywords, less the mention's own, and which of them stand around it."""
    words = batch.column("keywords", pairs.row)
    words[batch.nearby["own"].hold(pairs.mention, words)] = 0
    return words, batch.nearby["around"].hold(pairs.mention, words)


def context(batch: Batch, pairs: Pairs) -> Signals:
    words, shared = shared_keywords(batch, pairs)
    beside, is_rare = batch.nearby["beside"].hold(pairs.mention, words), words & RARE > 0
    of_name, described = (words[:, :OF_NAME] > 0).sum(axis=1), (words[:, OF_NAME:] > 0).sum(axis=1)
    signals = {
        "name in context": shared[:, :OF_NAME].sum(axis=1) / np.maximum(1, of_name),
        "description in context": shared[:, OF_NAME:].sum(axis=1) / np.maximum(1, described),
        "rare words in context": np.log1p((shared & is_rare).sum(axis=1)),
    }
    return signals | {
        **{f"lead in {label}": pairs.lead(own, pairs["exact"]) for label, own in signals.items()},
        "name beside the mention": beside[:, :OF_NAME].sum(axis=1) / np.maximum(1, of_name),
        "description beside the mention": np.log1p(beside[:, OF_NAME:].sum(axis=1)),
        "common words in context": np.log1p((shared & ~is_rare).sum(axis=1)),
        "name has more words": of_name > 0,
        "description's length": np.log1p(described),
        "keywords in context": np.log1p(batch.nearby["around"].counts[pairs.mention]),
        **_setting(batch, pairs),
    }


def types(batch: Batch, pairs: Pairs) -> Signals:
    cosine, document = pairs["cosine"], batch.document[pairs.mention]
    repeats = pair_keys(document * len(batch) + batch.name[pairs.mention], pairs.row)
    same = np.unique(repeats, return_inverse=True)[1]
    return {
        "cosine": cosine,
        "strength of the types": np.linalg.norm(batch.types.probabilities, axis=1)[pairs.mention],
        "surest type": batch.types.probabilities[pairs.mention, 0],
        "cosine of the same name elsewhere": (np.bincount(same, cosine) / np.bincount(same))[same],
        "cosine behind a namesake's": np.minimum(0, pairs.lead(cosine, pairs["exact"])),
        "cosine behind the best": cosine - pairs.greatest(cosine),
        "topic": (topic := batch.cosines(pairs.mention, pairs.row, topic=True)),
        "lead in topic": pairs.lead(topic, pairs["exact"]),
        "mentions": np.log(np.bincount(batch.document).clip(1, 20))[document],
        **{name: pairs[name] for name in ("described", "popularity", "rivals counted")},
        **_setting(batch, pairs),
    }


def _setting(batch: Batch, pairs: Pairs) -> Signals:
    size = np.log(np.clip(len(batch.catalogue), 10, 300_000))
    names = batch.names
    is_common = names.vocabulary.ranks[names.word] >= 0
    common = sums(is_common, names.bounds) / np.diff(names.bounds).clip(1)
    return {
        "common words": common[batch.name[pairs.mention]],
        "lower case": batch.in_lower_case[pairs.mention],
        "entities": size * ~batch.given[pairs.mention],
        "pieces a letter": batch.pieces[pairs.mention],
        "in a table": batch.in_table[pairs.mention],
        "context's length": np.log1p(np.minimum(batch.around, 1000))[pairs.mention],
    }


def document(batch: Batch, pairs: Pairs) -> Signals:
    """What is known of the same candidate under a longer name, such as Björn Borg for Borg."""
    short, long = batch.longer_names
    at, other = matching(pairs.mention, short)
    twin = places(pair_keys(long[other], pairs.row[at]), pairs.keys)
    known = {
        "is exact": pairs["exact"],
        "is alike": pairs["likeness"] ** 2,
        "is usual": pairs["count exact"] / (pairs.total(pairs["count exact"]) + 0.5),
        "has the types": pairs["cosine"] * pairs["exact"],
    }
    at, twin, words = at[twin >= 0], twin[twin >= 0], batch.spelt_out.to_pylist()
    signals = {f"longer name {n}": greatest(at, own[twin], len(pairs)) for n, own in known.items()}
    ends = [words[b].endswith(words[a]) for a, b in zip(short, long, strict=True)]
    return signals | {
        "lead in longer name": pairs.lead(signals["longer name is exact"]),
        "ends a longer name": np.bincount(short, ends, len(batch))[pairs.mention] > 0,
        "cosine": pairs["cosine"],
    }
