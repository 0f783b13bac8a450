"""Finds each mention's candidates, and of each the spelling that is most like the mention."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from typevec.index.catalogue import POSTINGS
from typevec.index.lexicon import INITIALS, TITLE, spellings_of
from typevec.index.segment import to_text
from typevec.linking.batch import Batch
from typevec.linking.pairs import Agreeing, Pairs, pair_keys, stacked
from typevec.linking.signals.columns import Evidence
from typevec.linking.signals.context import shared_keywords
from typevec.names.columns import Names, cosines
from typevec.support.arrays import greatest, matching, ranks

MOST_NAMESAKES = 10_000  # that are looked at, the most linked first
_NAMESAKES, _NEAR_FORMS, _NEAR_ENTITIES, _OF_A_FORM = 24, 16, 10, 3  # that are kept
_HOLDING_FORMS, _HOLDING, _BY_WORDING, _BY_TYPE, _TYPE_EFFORT = 16, 2, 6, 3, 0.25
# In a text, a name with so many uses is no misspelling of another, or no short form of one.
_USUAL, _WELL_KNOWN = 2, 10
_OF_THE_BEST = 0.6  # the share of the nearest name's score that another needs
_ALIKE = 0.4  # the score of a near name from which types are not searched; it goes up to 2
_PAIRS_AT_ONCE = 100_000
_DISAGREEING = -2  # in all columns together
_WIDER = 3  # the search for near names, where columns can choose among them

Favour = Callable[[Pairs], np.ndarray]


def retrieve(
    batch: Batch, hint: Favour | None = None, by_type: bool = False, is_wide: bool = False
) -> tuple[Pairs, Names]:
    """The pairs, and the names that their column `form` points to. The batch's own come first there.

    `hint` scores a crowd of namesakes. `by_type` seeks type neighbours for bare names too.
    A search that `is_wide` keeps names that are far less alike than the best.
    """
    evidence, is_wide = Evidence(batch), is_wide or bool(hint or batch.matches)

    def favour(pairs: Pairs) -> np.ndarray:
        return evidence.favour(pairs) + (hint(pairs) if hint else 0)

    exact, offered, is_open = _exact(batch, favour), Pairs(*batch.offered[:2]), ~batch.given
    in_context = batch.has_context[exact.mention]
    uses = np.bincount(exact.mention, exact["count"] * in_context, len(batch))
    if hint or batch.matches:
        uses[:] = 0
    else:  # a bare name that is written just so ends the search
        is_so = exact["written"] == batch.written[exact.mention]
        is_open[exact.mention[is_so & ~in_context]] = False
    free, is_read = np.flatnonzero(is_open), batch.readable & (batch.has_context | by_type)
    near = _near(batch, free[uses[free] < _USUAL], favour, is_wide)
    is_read[exact.mention] = False
    is_read[near.mention[(near.columns.pop("score") >= _ALIKE) & (not by_type)]] = False
    by_types = _by_type(batch, free[is_read[free]])
    unspelt = [offered.take(offered.row >= 0), _by_wording(batch, free), by_types, evidence.found()]
    titled = _titled(batch, stacked([*unspelt, _of_longer_names(batch, exact)]))
    inline, inline_forms = _inline(batch)
    holding = _holding(batch, free[uses[free] < _WELL_KNOWN])
    found = stacked([exact, near, holding, titled, inline])
    found = found.take(_is_allowed(batch, found))
    if batch.decided is not None:
        at = np.flatnonzero(batch.decided >= 0)
        found = stacked([found, _titled(batch, Pairs(at, batch.decided[at]))])

    forms, form = np.unique(found["form"], return_inverse=True)
    texts = [inline_forms.take(~forms[forms < 0]), batch.catalogue.forms(forms[forms >= 0])]
    names = Names(pa.concat_arrays([batch.names.forms, *texts]))
    found.columns["form"] = form + len(batch.names)
    pairs = _by_entity(_measured(batch, found, names))
    merit = pairs["likeness"] + 0.05 * np.log1p(batch.column("popularity", pairs.row))
    if batch.matches:
        pairs.columns |= (weights := evidence.weights(pairs))
        if batch.decided is not None:  # a person outranks `require`
            for own in weights.values():
                own[(pairs.row == batch.decided[pairs.mention]) & (own == -np.inf)] = np.nan
        merit += 0.1 * (total := np.nansum([*weights.values()], axis=0))
        pairs.columns["agrees"] = (total > _DISAGREEING) & pairs["exact"]
        pairs, merit = pairs.take(total > -np.inf), merit[total > -np.inf]
    is_kept = pairs["exact"] | pairs["kept"] | batch.given[pairs.mention]
    pairs = pairs.take(is_kept | (ranks(pairs.mention, merit - 9 * is_kept) < _NEAR_ENTITIES))
    pairs.columns["cosine"] = batch.cosines(pairs.mention, pairs.row)
    pairs.columns["name key"] = names.keys("stems")[pairs["form"]] * ~pairs["exact"]
    pairs.columns |= evidence.priors(pairs)
    return Agreeing(**vars(pairs)) if batch.matches else pairs, names


def for_cosine(batch: Batch, pairs: Pairs) -> Pairs:
    """The pairs that the paper's method ranks: those given, or else the exact names if there are any."""
    is_exact = pairs["exact"]
    return pairs.take(batch.given[pairs.mention] | (is_exact >= pairs.greatest(is_exact)))


def _is_allowed(batch: Batch, pairs: Pairs) -> np.ndarray:
    allowed = ~batch.given[pairs.mention]
    allowed[~allowed] = np.isin(pairs.keys[~allowed], pair_keys(*batch.offered[:2]))
    if batch.hidden is not None:
        allowed &= (pairs.row != batch.hidden[pairs.mention]) | (pairs.row < 0)
    return allowed


def _spelt(owner: np.ndarray, form: np.ndarray, spellings: np.ndarray) -> Pairs:
    columns = {field: spellings[field] for field in ("count", "written", "flags")}
    return Pairs(owner, spellings["row"].astype(np.int64), columns | {"form": form})


def _by_name(batch: Batch, name: np.ndarray, form: np.ndarray, most: np.ndarray | int) -> Pairs:
    """The spellings of some forms, with a name in the place of a mention, and sorted by it."""
    at, spellings = batch.catalogue.spellings(form, most)
    order = np.argsort(pair_keys(name, form)[at], kind="stable")
    return _spelt(name[at[order]], form[at[order]], spellings[order])


def _spread(batch: Batch, by_name: Pairs, mentions: np.ndarray) -> Pairs:
    """Give each mention the pairs that were found for its name."""
    owner, at = matching(batch.name[mentions], by_name.mention)
    pairs = by_name.take(at)
    return Pairs(mentions[owner], pairs.row, pairs.columns)


def _exact(batch: Batch, favour: Favour) -> Pairs:
    """Entities with the mention's name, perhaps with more in brackets or after a comma."""
    names = batch.names
    keys = np.concatenate([names.keys("stems"), names.keys("letters")])
    at, form = batch.catalogue.with_keys(keys, MOST_NAMESAKES)
    both = np.unique((at % max(1, len(names)) << 32) + form)
    by_name = _by_name(batch, both >> 32, both & 0xFFFFFFFF, MOST_NAMESAKES)
    by_name.columns["exact"] = np.ones(len(by_name), bool)
    return _shortlists(batch, by_name, np.arange(len(batch)), favour)


def _shortlists(batch: Batch, by_name: Pairs, mentions: np.ndarray, favour: Favour) -> Pairs:
    """As `_spread`, a part at a time, and with few of any crowd."""
    sizes = np.bincount(by_name.distinct().mention, minlength=len(batch.names))[batch.name]
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes[mentions]) // _PAIRS_AT_ONCE)) + 1
    parts = (_spread(batch, by_name, own) for own in np.split(mentions, cuts))
    is_crowded = (sizes > _NAMESAKES) & ~batch.given
    parts = (own.take(_is_allowed(batch, own)) for own in parts)
    return stacked([_shortlist(batch, own, is_crowded, favour) for own in parts])


def _shortlist(batch: Batch, found: Pairs, is_crowded: np.ndarray, favour: Favour) -> Pairs:
    """Of a crowd of namesakes, those that cheap signals speak for."""
    if (kept := ~is_crowded[found.mention]).all():
        return found
    crowd = found.take(~kept)
    _, first, entity = np.unique(crowd.keys, return_index=True, return_inverse=True)
    pairs = Pairs(crowd.mention[first], crowd.row[first])
    merit = 0.2 * np.log1p(np.bincount(entity, crowd["count"])) + favour(pairs)
    if "score" in crowd.columns:
        merit += 10 * greatest(entity, crowd["score"] / crowd.greatest(crowd["score"]), len(pairs))
    merit += 0.3 * (np.bincount(entity, crowd["flags"] & TITLE) > 0)
    merit += 0.02 * np.log1p(batch.column("popularity", pairs.row))
    read = pairs.take(at := batch.has_context[pairs.mention])
    merit[at] += batch.cosines(read.mention, read.row) * batch.readable[read.mention]
    merit[at] += np.sqrt(shared_keywords(batch, read)[1].sum(axis=1)) / 2
    kept[~kept] = (ranks(pairs.mention, merit) < _NAMESAKES)[entity]
    return found.take(kept)


def _near(batch: Batch, mentions: np.ndarray, favour: Favour, is_wide: bool) -> Pairs:
    """Entities whose names share most words and trigrams with the mention, each with its `score`."""
    wanted, wider = np.unique(batch.name[mentions]), _WIDER if batch.matches else 1
    least = _OF_THE_BEST / (_WIDER if is_wide else 1)
    features, loosely = batch.names.features.of(wanted), batch.hidden is not None
    # A catalogue of synonyms often has the right one under other words.
    postings = POSTINGS * (_WIDER if is_wide or batch.catalogue.wording else 1)
    query, form, score = batch.catalogue.near(
        features, wider * _NEAR_FORMS, least * (not loosely), postings
    )
    is_chosen = bool(batch.matches) or batch.has_priors
    room = (MOST_NAMESAKES, wider**2 * _OF_A_FORM) if is_chosen else (_NAMESAKES, _OF_A_FORM)
    by_name = _by_name(batch, wanted[query], form, np.where(ranks(query, score) < 2, *room))
    order = np.argsort(keys := pair_keys(wanted[query], form))
    at = order[keys[order].searchsorted(pair_keys(by_name.mention, by_name["form"]))]
    by_name.columns["score"] = score[at]
    spread = partial(_shortlists, favour=favour) if is_chosen else _spread
    found = spread(batch, by_name, mentions)
    if loosely:  # as if the hidden entities were not there
        found = found.take(_is_allowed(batch, found))
    return found.take(found["score"] >= least * found.greatest(found["score"]))  # of all segments


def _holding(batch: Batch, mentions: np.ndarray) -> Pairs:
    """Names that hold a short mention, as the Detroit Pistons hold Detroit, or have its initials."""
    in_context, acronyms = batch.has_context & batch.readable, mentions[batch.is_acronym[mentions]]
    short = mentions[(in_context & (np.diff(batch.names.bounds)[batch.name] <= 2))[mentions]]
    wanted = np.unique(batch.name[short])
    words = batch.names.features.of(wanted, True)
    query, form, _ = batch.catalogue.near(words, _HOLDING_FORMS, _OF_THE_BEST / 2)
    parts = [_spread(batch, _by_name(batch, wanted[query], form, 1), short).distinct()]
    keys = batch.names.keys("letters")[batch.name[acronyms]] + INITIALS
    at, form = batch.catalogue.with_keys(keys, MOST_NAMESAKES)
    parts.append(_by_name(batch, acronyms[at], form, _OF_A_FORM).distinct())
    for pairs in parts:
        merit = 0.03 * np.log1p(batch.column("popularity", pairs.row))
        merit += batch.cosines(pairs.mention, pairs.row) * in_context[pairs.mention]
        pairs.columns["kept"] = ranks(pairs.mention, merit) < _HOLDING
    return stacked([pairs.take(pairs["kept"]) for pairs in parts])


def _titled(batch: Batch, pairs: Pairs) -> Pairs:
    """Entities that were not found by a name are compared by their titles."""
    marks = {"flags": np.full(len(pairs), TITLE, np.uint8), "kept": np.ones(len(pairs), bool)}
    return Pairs(pairs.mention, pairs.row, marks | {"form": batch.catalogue.titles(pairs.row)})


def _of_longer_names(batch: Batch, exact: Pairs) -> Pairs:
    """Offer "Borg" what goes by "Björn Borg" in the same document."""
    usual = exact.take(ranks(exact.mention, exact["count"]) < _OF_A_FORM)
    at, other = matching(batch.longer_names[1], usual.mention)
    return Pairs(batch.longer_names[0][at], usual.row[other])


def _by_wording(batch: Batch, mentions: np.ndarray) -> Pairs:
    if not (wording := batch.catalogue.wording) or not len(mentions):
        return Pairs(mentions[:0], mentions[:0])
    wanted = np.unique(batch.name[mentions])
    query, rows = batch.catalogue.by_wording(wording(batch.names.features.of(wanted)), _BY_WORDING)
    return _spread(batch, Pairs(wanted[query], rows), mentions)


def _by_type(batch: Batch, mentions: np.ndarray) -> Pairs:
    queries = batch.queries[mentions]
    rows, found = batch.catalogue.search(queries, _BY_TYPE, gpu=batch.gpu, effort=_TYPE_EFFORT)
    return Pairs(np.repeat(mentions, rows.shape[1]), rows.ravel()).take(found.ravel() > 0)


def _inline(batch: Batch) -> tuple[Pairs, pa.Array]:
    """Every spelling of the entities that came with their mentions, and the forms of those."""
    mention, row, _ = batch.offered
    if not batch.inline:
        return Pairs(mention[:0], row[:0]), pa.array([], pa.string())
    forms, spellings = spellings_of(to_text(list(batch.inline)), np.arange(len(batch.inline)))
    owner, at = matching(~row, spellings["row"].astype(np.int64))
    columns = _spelt(owner, ~at, spellings[at]).columns
    return Pairs(mention[owner], row[owner], columns), forms


def _measured(batch: Batch, found: Pairs, names: Names) -> Pairs:
    """With columns that say how like the mention each spelling is."""
    catalogue, name, form = batch.catalogue, batch.name[found.mention], found["form"]
    own = found.columns | {"as written": found["written"] == batch.written[found.mention]}
    for kind in ("letters", "stems", "unqualified", "heads"):
        asked = names.keys("letters" if kind == "letters" else "stems")[name]
        own[f"same {kind}"] = asked == names.keys(kind)[form]
        own["exact"] |= own[f"same {kind}"]
    rarities = catalogue.rarities(names.features.ids)
    own["trigrams"], own["words"] = cosines(names.features, rarities, name, form)
    own["likeness"] = (2 * own["trigrams"] + own["words"]) / 3
    if wording := catalogue.wording:
        learnt = wording(names.features)
        asked, spelt = learnt[name], learnt[form]
        own["wording"] = np.einsum("ij,ij->i", asked, spelt).round(4)
        centres = catalogue.centres(found.row, spelt)
        own["wording of entity"] = np.einsum("ij,ij->i", asked, centres).round(4)
        own["likeness"] = (2 * own["likeness"] + own["wording"]) / 3
    return Pairs(found.mention, found.row, own)


def _by_entity(found: Pairs) -> Pairs:
    """One pair for each mention and entity, with the likest spelling's columns and some sums."""
    keys, entity = np.unique(found.keys, return_inverse=True)
    is_title, count = found["flags"] & TITLE > 0, len(keys)
    merit = found["likeness"] + 2 * found["exact"] + 0.01 * is_title
    merit += sum(found[name].astype(float) for name in ("same stems", "same letters", "as written"))
    best = np.flatnonzero(ranks(entity, merit) == 0)
    pairs = found.take(best[np.argsort(entity[best])])
    is_new = np.zeros(len(found), bool)  # a spelling may have been found twice
    is_new[np.unique(pair_keys(entity, found["written"]), return_index=True)[1]] = True
    for name in ("exact", "same letters", "as written"):
        counts = found["count"] * is_new * found[name]
        pairs.columns[f"count {name}"] = np.bincount(entity, counts, count)
    others = is_new * (found["written"] > 0) * found["likeness"] ** 2
    pairs.columns |= {
        "kept": np.bincount(entity, found["kept"], count) > 0,
        "title likeness": greatest(entity, found["likeness"] * is_title, count),
        "title exact": np.bincount(entity, found["exact"] & is_title, count) > 0,
        "other spellings": np.log1p(np.bincount(entity, others, count)),
    }
    return pairs
