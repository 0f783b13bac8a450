"""All the signals of some pairs, in the groups that an explanation shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from typevec.attributes.matches import Match
from typevec.index.lexicon import LOWER_CASE, TITLE, UPPER_CASE
from typevec.linking.batch import Batch
from typevec.linking.pairs import Pairs, pair_keys
from typevec.linking.signals import context
from typevec.linking.signals.columns import PRIOR_LABELS
from typevec.names.columns import Names
from typevec.names.comparison import Signals, compare
from typevec.support.arrays import greatest, places

_LEAST_PRIOR = 0.01  # so that no prior can rule out what the context says
_FROM_RETRIEVAL = (
    *("trigrams", "words", "title likeness", "title exact", "exact", "as written"),
    *("other spellings", "same letters", "same stems", "same unqualified", "same heads"),
)


@dataclass(frozen=True)
class Group:
    """`values` is float32 [pairs that it applies to, signals]. For the others, its part is 0."""

    applies: np.ndarray
    signals: tuple[str, ...]
    values: np.ndarray

    @property
    def is_weighed(self) -> bool:
        """Whether its first signal is in log-odds already."""
        return self.signals[0] == "weight"


def measure(batch: Batch, pairs: Pairs, names: Names) -> dict[str, Group]:
    fame, everywhere = np.log1p(batch.column("popularity", pairs.row)), np.ones(len(pairs), bool)
    pairs.columns |= {
        "popularity": fame,
        # Among rivals that have counts, having none says something. Elsewhere it does not.
        "rivals counted": pairs.total(fame) / (pairs.total(everywhere) + 4),
        "described": batch.column("description_keys", pairs.row) > 0,
    }
    # Without a description, context can judge an entity only by its title, or against a namesake.
    is_judged = pairs["exact"] & ((pairs.total(pairs["exact"]) > 1) | (pairs["flags"] & TITLE > 0))
    in_context = batch.has_context[pairs.mention] & (pairs["described"] | is_judged)
    groups: dict[str, tuple[np.ndarray, Callable[[Batch, Pairs], Signals]]] = {
        "name": (everywhere, partial(_name, names)),
        "wording": (everywhere & ("wording" in pairs.columns), _wording),
        "popularity": (pairs["rivals counted"] > 0, _popularity),
        "given": (batch.given[pairs.mention], _given),
        "context": (in_context, context.context),
        "types": (in_context & batch.readable[pairs.mention], context.types),
        "document": (np.isin(pairs.mention, batch.longer_names[0]), context.document),
    }
    matched = [match.label for match in batch.matches]
    if batch.allowance:
        is_compared = np.isfinite([pairs[label] for label in matched]).any(axis=0)
        pairs.columns["look-alikes"] = np.where(
            is_compared & ~is_twin(pairs, batch.matches), -batch.allowance, 0
        )
    for label in (*matched, "look-alikes", *PRIOR_LABELS):
        if label in pairs.columns:
            groups[label] = (np.nan_to_num(pairs[label]) != 0, partial(_weighed, label))
    found = {}
    for label, (applies, compute) in groups.items():
        if applies.any():
            signals = compute(batch, pairs)
            at: Any = slice(None) if applies.all() else np.flatnonzero(applies)
            values = np.empty((len(signals), np.count_nonzero(applies)), np.float32)
            for row, own in zip(values, signals.values(), strict=True):
                row[:] = own[at]
            found[label] = Group(applies, (*signals,), values.T)
    return found


def is_twin(pairs: Pairs, matches: Sequence[Match]) -> np.ndarray:
    """Whether the names are the same, and no matched column speaks against the pair."""
    against = np.any([pairs[match.label] < 0 for match in matches], axis=0)
    return pairs["same letters"] & ~against


def _weighed(label: str, batch: Batch, pairs: Pairs) -> Signals:
    return {"weight": pairs[label], "for": pairs[label] > 0, "against": pairs[label] < 0}


def _name(names: Names, batch: Batch, pairs: Pairs) -> Signals:
    both, at = np.unique(pair_keys(batch.name[pairs.mention], pairs["form"]), return_inverse=True)
    holders = batch.catalogue.holders(names.vocabulary.features)
    compared = compare(names, both >> 34, both & 0xFFFFFFFF, holders, batch.catalogue.form_count)
    signals = {name: compared.pop(name)[at] for name in [*compared]}
    signals |= {name: pairs[name] for name in _FROM_RETRIEVAL}
    for name in ("trigrams", "words", "mention matched", "both matched", "code same", "code like"):
        signals[f"lead in {name}"] = pairs.lead(signals[name])
    signals["holds the mention"] = signals["mention matched"] > 0.97
    for name in ("same letters", "same stems", "exact", "holds the mention"):
        signals[f"rivals with {name}"] = np.log1p(pairs.total(signals[name]) - signals[name])
    closeness = np.exp(8 * (pairs["trigrams"] - pairs.greatest(pairs["trigrams"])))
    is_title, is_upper, is_lower = (pairs["flags"] & f > 0 for f in (TITLE, UPPER_CASE, LOWER_CASE))
    is_short, is_acronym = signals["mention's length"] < np.log(7), batch.is_acronym[pairs.mention]
    in_lower_case = batch.in_lower_case[pairs.mention]
    return signals | {
        "rivals as close": np.log(pairs.total(closeness)),
        "title": is_title,
        "counted spelling": (pairs["count"] > 0) & ~is_title,
        "acronym": is_short & is_acronym,
        "acronym and word": is_short & (is_acronym != is_upper),
        "lower case, unlike the name": in_lower_case & ~is_lower,
    }


def _wording(batch: Batch, pairs: Pairs) -> Signals:
    signals = {name: pairs[name] for name in ("wording", "wording of entity")}
    return signals | {f"lead in {name}": pairs.lead(own) for name, own in signals.items()}


def _popularity(batch: Batch, pairs: Pairs) -> Signals:
    fame, signals = pairs["popularity"], {}
    for name in ("exact", "same letters", "as written"):
        signals[f"count {name}"] = np.log1p(count := pairs[f"count {name}"])
        signals[f"share {name}"] = count / (pairs.total(count) + 0.5)
    keys = batch.column("description_keys", pairs.row)
    _, twins = np.unique(pair_keys(pairs.mention, keys), return_inverse=True)
    return signals | {
        **{name: pairs[name] for name in ("popularity", "rivals counted")},
        "counted": fame > 0,
        "lead in popularity": pairs.lead(fame, pairs["exact"]),
        "count of the spelling": np.log1p(pairs["count"]),
        "the spelling's share of its counts": pairs["count"] / (np.expm1(fame) + 0.5),
        "rivals' count": np.log1p(pairs.total(pairs["count exact"]) - pairs["count exact"]),
        "has context": batch.has_context[pairs.mention],
        "duplicate": (keys > 1) & (fame < greatest(twins, fame, len(pairs))[twins]),
    }


def _given(batch: Batch, pairs: Pairs) -> Signals:
    mention, row, shares = batch.offered
    share, at = np.zeros(len(pairs)), places(pair_keys(mention, row), pairs.keys)
    share[at[at >= 0]] = shares[at >= 0]
    return {
        "prior": np.log((share + _LEAST_PRIOR) / (pairs.greatest(share) + _LEAST_PRIOR)),
        "lead in prior": pairs.lead(share),
        "candidates": np.log(pairs.total(np.ones(len(pairs))).clip(1, 10)),
        "cosine": pairs["cosine"] * batch.has_context[pairs.mention],
    }
