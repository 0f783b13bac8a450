"""Groups the rows of one list that name the same thing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from itertools import product, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from scipy.special import logit

from typevec.attributes.columns import Values
from typevec.attributes.matches import Listed, Match, matches_of
from typevec.errors import InputError
from typevec.files.frames import through_frame
from typevec.files.memory import as_rows, is_frame
from typevec.files.results import with_keys, with_ranks
from typevec.files.rows import Row, cell_in, cell_of
from typevec.index.catalogue import Catalogue
from typevec.index.index import names_alone
from typevec.linking.linkage import MayJoin, average_linkage
from typevec.linking.lookalikes import among_others
from typevec.linking.ranker import Ranker
from typevec.names.words import form_of
from typevec.records import Entity, Mention, spelling, values_of
from typevec.support.arrays import greatest, places
from typevec.support.chunks import chunks

_SURE_ENOUGH = 0.6
_DUPLICATE, _NEAR, _SPELLING = 3.0, -1.5, 1.9  # log-odds without rivals; the last is added to those
_PRIOR, _DENSITIES = 10, (0.1, 0.4)
_NAMES_AT_ONCE, _ROWS_AT_ONCE = 2048, 32_768

Progress = Callable[[int, int], None]  # distinct names compared, and in all


def cluster(rows: Any, match: Listed = None, require: Listed = None, **options: Any) -> Any:
    """Each row's cluster, in order. A `str` is a name. A table in gives an Arrow table out.

    `min_confidence` and `ranker` are as in `Clusters.of`. `columns` and `keep` apply to a table.
    """
    matches = matches_of(match, require)
    if not is_frame(rows):
        named = ({"name": own} if isinstance(own, str) else own for own in rows)
        found = Clusters.of(
            as_rows(rows if isinstance(rows, str) else named, "link"), matches, **options
        )
        return [own for table in found.tables({}) for own in table["cluster"].to_pylist()]
    reading: dict[str, Any] = {
        name: options.pop(name) for name in ("columns", "keep") if name in options
    }

    def tables(own: Iterable[Row], kept: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
        return Clusters.of(own, matches, **options).tables(kept)

    return through_frame(rows, "link", reading, tables, check, [own.column for own in matches])


def check(row: Row) -> Row:
    if row.kind == "plain":
        raise InputError("the row has a text but no name; say where that is with --column name=...")
    return row


@dataclass(frozen=True)
class Clusters:
    """`names` has each distinct name with its matched cells, and `name` each mention's place there.

    `group` has for each of those the place of its cluster's most usual one.
    """

    rows: Sequence[Row]
    names: Sequence[Entity]
    name: np.ndarray
    group: np.ndarray

    @classmethod
    def of(
        cls,
        rows: Iterable[Row],
        matches: Sequence[Match] = (),
        min_confidence: float | None = None,
        ranker: Ranker | None = None,
        progress: Progress | None = None,
    ) -> "Clusters":
        """Two groups join if their names match, on average, with `min_confidence`."""
        if any(spelling(own.column) != spelling(own.attribute) for own in matches):
            raise InputError("in one list, a column is compared with itself; give it one name")
        kept, names, name, known = [], list[Entity](), [], dict[tuple[str, ...], int]()
        for row in map(check, rows):
            for item, mention in enumerate(row.items):
                assert isinstance(mention, Mention)
                cells = {own.column: cell_of(row, item, own.column) for own in matches}
                name.append(
                    at := known.setdefault((form_of(mention.words), *cells.values()), len(known))
                )
                if at == len(names):
                    names.append(Entity(mention.words, id=str(at), attributes=cells))
            kept.append(replace(row, labels=(), cells=None))
        del known
        catalogue, sure = (
            names_alone(names),
            _SURE_ENOUGH if min_confidence is None else min_confidence,
        )
        edges = _scored_pairs(catalogue, matches, ranker or Ranker.load(), progress)
        least = float(logit(np.clip(sure, 1e-6, 1 - 1e-6)))
        group = average_linkage(len(names), *edges, least, _agreeing(catalogue, names, matches))
        uses = np.bincount(name, minlength=len(names)) if name else group
        order = np.lexsort((-uses, group))
        leader = order[group[order].searchsorted(group)]
        return cls(kept, names, np.array(name, np.int64), leader)

    def __len__(self) -> int:
        return len(np.unique(self.group))

    @cached_property
    def _ids(self) -> pa.Array:
        """They follow from the names, so that those of two runs can be in one catalogue."""
        named = (repr((own.name, own.attributes)).encode() for own in self.names)
        return pa.array([f"c{xxhash.xxh64_hexdigest(own)}" for own in named], pa.string())

    def tables(self, kept: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
        group, start = self.group[self.name], 0
        sizes, titles = np.bincount(group), pa.array([own.name for own in self.names], pa.string())
        for rows in chunks(self.rows, lambda row: ("", len(row.items)), repeat(_ROWS_AT_ONCE)):
            own = group[start : (start := start + sum(len(row.items) for row in rows))]
            columns = {"cluster": self._ids.take(own), "cluster_name": titles.take(own)}
            yield with_keys(
                rows, with_ranks(pa.table(columns | {"cluster_size": sizes[own]}), 0), kept
            )

    def entities(self) -> Iterator[Entity]:
        """One for each cluster, with its other spellings as aliases and its matched cells."""
        members = defaultdict(list)
        words = (own.words for row in self.rows for own in row.items if isinstance(own, Mention))
        for at, written in dict.fromkeys(zip(self.name.tolist(), words, strict=True)):
            members[int(self.group[at])].append(
                Entity(written, attributes=self.names[at].attributes)
            )
        for leader, others in members.items():
            first = self.names[leader]
            entity = Entity(first.name, id=self._ids[leader].as_py(), attributes=first.attributes)
            yield reduce(Entity.merged, others, entity)


def _scored_pairs(
    catalogue: Catalogue, matches: Sequence[Match], ranker: Ranker, progress: Progress | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each name is linked to all the others: (name, candidate, log-odds both ways)."""
    size = len(catalogue)
    found = [(*np.zeros((2, 0), np.int64), *np.zeros((2, 0), np.float32))]
    for start in range(0, size, _NAMES_AT_ONCE):
        rows = np.arange(start, min(start + _NAMES_AT_ONCE, size))
        pairs, scores, alone = among_others(catalogue, rows, matches, ranker)
        own = pairs.mention + start, pairs.row, scores.astype("f4"), alone.astype("f4")
        found.append(own)
        if progress:
            progress(start + len(rows), size)
    first, second, scores, alone = map(np.concatenate, zip(*found, strict=True))
    # A crowd of near names counts against each of them, as it should for a run of seasons or
    # models. Where most names nearby have a sure duplicate, the crowd is one thing's spellings.
    is_repeated, is_near = greatest(first, alone, size) > _DUPLICATE, alone > _NEAR
    repeated = np.bincount(
        first, is_repeated[second] & is_near, size
    ) + _PRIOR * is_repeated.sum() / max(1, size)
    density = repeated / (np.bincount(first, is_near, size) + _PRIOR)
    scores = scores + np.interp(density, _DENSITIES, (0, 1))[first] * np.maximum(
        alone + _SPELLING - scores, 0
    )
    keys = (first << 32) + second  # they rise
    back = places((second << 32) + first, keys)
    return first, second, np.where(back >= 0, (scores + scores[back]) / 2, scores - 0.5)


def _agreeing(catalogue: Catalogue, names: Sequence[Entity], matches: Sequence[Match]) -> MayJoin:
    """Rows must not be chained through an empty cell, or through a run of near values."""

    @cache
    def compared(attribute: str, *cells: str) -> tuple[float, bool]:
        """The weight of two cells, and whether they disagree."""
        if cells[0] == cells[1] or not all(map(values_of, cells)):
            return 0, False
        column = catalogue.compared(attribute)
        ours, theirs = (Values(pa.array(values_of(own), pa.string()), column.kind) for own in cells)
        first, second = np.indices((len(ours.texts), len(theirs.texts))).reshape(2, -1)
        weights, disagrees = column.compare(ours, theirs, first, second)
        return float(weights.max()), bool(disagrees.all())

    def may_join(*groups: list[int]) -> bool:
        for _, name, is_required in matches:
            if is_required:
                cells = ({cell_in(names[at].attributes, name) for at in own} for own in groups)
                if any(compared(name, *pair)[1] for pair in product(*cells)):
                    return False
            elif max(map(len, groups)) > 1 and catalogue.compared(name).kind != "text":
                firsts = (cell_in(names[own[0]].attributes, name) for own in groups)
                if compared(name, *firsts)[0] < 0:
                    return False
        return True

    return may_join
