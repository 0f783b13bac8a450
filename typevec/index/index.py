"""The index: built from entities, searched by type vector, changed in place, saved atomically."""

import logging
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from typevec.errors import InputError, ModelError, TypevecError
from typevec.files.frames import FrameSource
from typevec.files.memory import is_frame
from typevec.index import store
from typevec.index.catalogue import Catalogue
from typevec.index.embedded import Embedded
from typevec.index.segment import TEXT_ROWS, Segment, from_text, to_text
from typevec.index.sparse import UnitVectors, normalise
from typevec.index.store import Calibration, Header, Part
from typevec.index.writing import Block, rewrite_segment, write_segment
from typevec.model.folder import BUILT_IN
from typevec.model.masks import key_of
from typevec.model.type_names import type_ids
from typevec.records import Entity, UniqueIds, spelling
from typevec.support import storage
from typevec.vectors import Origin, TypeVectors

if TYPE_CHECKING:
    from typevec.embedding.encoder import Encoder

log = logging.getLogger(__name__)

SEGMENT_ROWS = 4096 * TEXT_ROWS  # bounds the memory of a build, however many entities it has
_MOST_DEAD = 0.1  # of a segment, before it is written again without them
_NO_ROWS = np.zeros(0, np.int64)

Progress = Callable[[int, int], None]  # entities done, and entities read so far


class Index:
    """Entities with their masked, normalised type vectors, so that an inner product is a cosine.

    `add` and `remove` change this object; `save` makes that last. Threads may search at once.
    """

    def __init__(self, header: Header, parts: Sequence[Part] = ()) -> None:
        self.header = header
        self._weights = header.mask.over(header.types) if header.mask else None
        self._set_parts(parts)
        self._revisions: dict[Path, str] = {}  # of each folder that this was read from or saved to
        self._workplace: Path | None = None

    @classmethod
    def build(
        cls,
        entities: Iterable[Entity],
        encoder: "Encoder",
        *,
        folder: storage.StrPath | None = None,
        vectors: storage.StrPath | None = None,
        exact: bool = False,
        progress: Progress | None = None,
    ) -> "Index":
        """Embed and index a stream of entities, with the encoder's mask and `top_k`.

        With `folder`, it is built there and saved, with no copy in a temporary folder. `vectors`
        is what `typevec embed` wrote for these entities. `exact` builds no approximate search.
        """
        embedded = None if vectors is None else Embedded(Path(vectors), encoder)
        sources = encoder.mentions.source, encoder.entities.source
        top_k = embedded.top_k if embedded else encoder.top_k
        index = cls(Header(encoder.origin, *sources, top_k, exact, encoder.types, encoder.mask))
        if embedded and (made := embedded.sample.origin):
            if made.entity_model != encoder.origin.entity_model:
                raise ModelError(
                    f"the vectors in {vectors} and this build come from different models; "
                    "pass the --model that embedded them"
                )
            index._check(made, f"the vectors in {vectors}", "entity_model")
        if folder is None:
            index._append(entities, embedded or encoder, progress)
        else:
            with index._working_in(Path(folder)):
                index._append(entities, embedded or encoder, progress)
        return index

    @classmethod
    def load(cls, folder: storage.StrPath, *, verify: bool = False) -> "Index":
        """Open a saved index, and bring it up to date if an earlier release wrote it.

        Checksums are read for a second, and then as the data is used. `verify` reads all at once.
        """
        index = cls._read(folder := Path(folder), verify)
        if not any(part.segment.is_outdated for part in index.catalogue.parts):
            return index
        if index.header.calibrations:
            log.warning(
                "The calibration of %s is carried over only in part; run `typevec calibrate` again",
                folder,
            )
        if not storage.is_writable(folder):
            log.warning("%s is read-only and in an earlier format, so it opens slowly", folder)
            index._rewrite_stale()
            return index
        log.info("Bringing %s to this release's format; nothing is embedded again", folder)
        with store.writing(folder):
            index = cls._read(folder, verify)  # another process may have done it meanwhile
            if any(part.segment.is_outdated for part in index.catalogue.parts):
                index.save(folder)
        return index

    @classmethod
    def _read(cls, folder: Path, verify: bool) -> "Index":
        revision, header, parts = store.read(folder, verify)
        index = cls(header, parts)
        index._revisions[folder.resolve()] = revision
        return index

    @classmethod
    @contextmanager
    def editing(cls, folder: storage.StrPath) -> Iterator["Index"]:
        """Load an index, and save it if the block succeeds. Other writers wait meanwhile."""
        storage.read_manifest(Path(folder), "index", store.FORMAT_VERSION)
        with store.writing(Path(folder)):
            index = cls.load(folder)
            with index._working_in(Path(folder)):
                yield index

    @classmethod
    def reembed(
        cls,
        folder: storage.StrPath,
        encoder: "Encoder",
        *,
        output: storage.StrPath | None = None,
        progress: Progress | None = None,
    ) -> "Index":
        """Embed a saved index's text with another encoder, in place or into `output`.

        The index keeps its mask unless the encoder has one. It loses its calibration's weights,
        and keeps the labels.
        """
        storage.read_manifest(Path(folder), "index", store.FORMAT_VERSION)
        with store.writing(Path(output or folder)):
            old = cls.load(folder)
            encoder = encoder.with_mask(encoder.mask or old.header.mask)
            new = cls.build([], encoder, exact=old.header.exact)
            labelled = [
                Calibration({}, own.labels) for own in old.header.calibrations[-1:] if own.labels
            ]
            new.header = replace(new.header, calibrations=tuple(labelled))
            with new._working_in(Path(output or folder)):
                new._append(old, encoder, progress)
        if labelled:
            log.warning("`typevec calibrate --kb %s` fits the kept labels again", output or folder)
        return new

    def save(self, folder: storage.StrPath) -> None:
        """Write to a new folder, or over an index. A crash leaves the old index or the new one."""
        folder = Path(folder)
        with store.writing(folder):
            known = self._revisions.get(folder.resolve())
            if known and store.revision_of(folder) not in (known, None):
                raise TypevecError(
                    f"{folder} has changed since it was loaded, and saving would undo that; "
                    "load it again, or make changes inside `Index.editing`"
                )
            replaced = None if known else store.describe(folder)
            if replaced and not len(self):
                raise InputError(
                    f"there are no entities, so {folder} stays as it is, with {replaced}"
                )
            try:
                self._rewrite_stale(folder)
                self._revisions[folder.resolve()] = store.commit(
                    folder, self.header, self.catalogue.parts
                )
            except BaseException:
                store.sweep(folder)
                raise
            if replaced:
                log.warning("Replaced the index in %s, which had %s", folder, replaced)

    @property
    def revision(self) -> str:
        """Changes whenever the entities do."""
        parts = [(part.segment.about.identity, part.dead.tolist()) for part in self.catalogue.parts]
        return storage.checksum_of(repr((parts, None)).encode())  # as jobs have recorded it

    @property
    def origin(self) -> Origin:
        return self.header.origin

    @property
    def models(self) -> tuple[storage.StrPath | None, storage.StrPath | None]:
        """Where its model was, and its entity model if that is another. None is the default."""
        header = self.header
        has_two = header.origin.entity_model != header.origin.model
        return header.model, (header.entity_model or BUILT_IN) if has_two else None

    def __len__(self) -> int:
        return len(self.catalogue)

    def __contains__(self, entity_id: object) -> bool:
        return isinstance(entity_id, str) and bool(self.catalogue.rows_of([entity_id])[0] >= 0)

    def __getitem__(self, entity_id: str) -> Entity:
        if entity_id not in self:
            raise KeyError(entity_id)
        return self.catalogue.entities(self.catalogue.rows_of([entity_id]))[0]

    def __iter__(self) -> Iterator[Entity]:
        return chain.from_iterable(map(from_text, self.catalogue.text()))

    def __repr__(self) -> str:
        return f"Index({len(self):,} entities)"

    def info(self) -> dict[str, Any]:
        header, abouts = self.header, [part.segment.about for part in self.catalogue.parts]
        recalls = [about.search.recall if about.search else 1.0 for about in abouts]
        return {
            "entities": len(self),
            "format_version": store.FORMAT_VERSION,
            "model": header.model or "built-in",
            "entity_model": header.entity_model or "built-in",
            "fingerprint": header.origin.model,
            "entity_fingerprint": header.origin.entity_model,
            "types": len(header.mask.weights if header.mask else header.types),
            "masked": header.mask is not None,
            "top_k": self.catalogue.k,
            "search": "approximate" if any(about.search for about in abouts) else "exact",
            "recall_at_10": round(min(recalls, default=1.0), 4),
            "calibrated": any(own.weights for own in header.calibrations[-1:]),
            "labels": header.calibrations[-1].file if header.calibrations else None,
            "attributes": self.catalogue.attributes,
            "wording": "learnt" if self.catalogue.wording else "not used",
            "wording_gain": abouts[0].wording_gain if abouts else None,
            "bytes": sum(about.bytes for about in abouts),
            "segments": [
                {"entities": len(part), **(vars(about.search) if about.search else {})}
                for part, about in zip(self.catalogue.parts, abouts, strict=True)
            ],
        }

    def search(
        self,
        vectors: TypeVectors,
        k: int = 10,
        *,
        exact: bool = False,
        prefer: str | None = None,
        device: str = "cpu",
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids and cosines of the nearest entities, each [vectors, min(k, len(self))].

        Entities that probably have the type `prefer` come first. On a CUDA `device`, FAISS runs
        there if `faiss-gpu` is installed.
        """
        catalogue = self.catalogue
        rows, cosines = self.nearest(catalogue, self.queries(vectors), k, exact, prefer, device)
        return np.array(catalogue.labels(rows.ravel(), "id"), object).reshape(rows.shape), cosines

    def nearest(
        self,
        catalogue: Catalogue,
        queries: UnitVectors,
        k: int,
        exact: bool = False,
        prefer: str | None = None,
        device: str = "cpu",
    ) -> tuple[np.ndarray, np.ndarray]:
        """`search`, in rows of the catalogue as it stood when the caller took it."""
        if k < 1:
            raise InputError(f"k is {k}; it must be at least 1")
        kind, _, number = device.partition(":")
        gpu = int(number or 0) if kind in ("cuda", "tensorrt") else None
        if prefer is None:
            return catalogue.search(queries, k, exact, gpu)
        # The type is added to each query, heavily enough to bring up entities that have it.
        column = np.ones((len(queries), 1), np.float32)
        ids = np.hstack([queries.ids, (column * self.type_id(prefer)).astype(np.int32)])
        values = np.hstack([queries.values, column])
        rows, _ = catalogue.search(UnitVectors(ids, values, queries.width), 5 * k, exact, gpu)
        query = np.repeat(np.arange(len(rows)), rows.shape[1])
        cosines = catalogue.cosines(queries, query, rows.ravel()).reshape(rows.shape)
        lacks = self.probability(*catalogue.vectors(rows.ravel()), prefer).reshape(rows.shape) < 0.5
        order = np.lexsort((rows, -cosines, lacks), axis=1)[:, :k]
        return np.take_along_axis(rows, order, 1), np.take_along_axis(cosines, order, 1)

    def queries(self, vectors: TypeVectors) -> UnitVectors:
        """Vectors of this index's model, masked and normalised."""
        if vectors.origin is not None:
            self._check(vectors.origin, "these vectors")
        elif vectors.types != self.header.types:
            raise ModelError("these vectors do not have the index's types")
        return self.normalise(vectors)[0]

    def normalise(self, vectors: TypeVectors) -> Block:
        return normalise(vectors, self._weights)

    def type_id(self, name: str) -> int:
        type_id = type_ids(self.header.types).require(name)
        if self._weights is not None and not self._weights[type_id]:
            raise InputError(f"the index's mask drops the type {name!r}")
        return type_id

    def probability(self, vectors: UnitVectors, lengths: np.ndarray, name: str) -> np.ndarray:
        """One type's probability in each normalised vector."""
        type_id = self.type_id(name)
        weight = 1 if self._weights is None else self._weights[type_id]
        values = np.where(vectors.ids == type_id, vectors.values, 0).sum(axis=1)
        probabilities: np.ndarray = np.minimum(1, values * lengths / np.sqrt(weight))
        return probabilities

    def check_attributes(self, names: Iterable[str]) -> None:
        known = [*self.catalogue.attributes]
        for name in (name for name in names if spelling(name) not in map(spelling, known)):
            raise InputError(
                f"the knowledge base has no attribute {name!r}; "
                + (
                    f"it has {', '.join(known[:40])}"
                    if known
                    else "build it from a file with more columns"
                )
            )

    def _check(self, origin: Origin, what: str, role: str | None = None) -> None:
        """Both of `origin`'s models must be the index's, and the one for `role` the right one."""
        own = self.header.origin
        if role == "entity_model":  # which model would have read mentions makes no difference
            origin = replace(origin, model=own.model)
        elif origin.family == own.family:
            if origin.entity_model == origin.model != own.model:
                origin = replace(origin, entity_model=own.entity_model)
            origin = replace(origin, model=own.model)
        if {origin.model, origin.entity_model} - {own.model, own.entity_model} or (
            role and getattr(origin, role) != getattr(own, role)
        ):
            sources = (self.header.model, self.header.entity_model)
            models = " and ".join(dict.fromkeys(s or "the built-in model" for s in sources))
            raise ModelError(
                f"the index and {what} come from different models. The index needs {models}, "
                "as it was at the build: `Encoder.for_index(index)` loads that, and "
                "`typevec index reembed` moves the index to another"
            )
        if origin.mask != own.mask:
            raise ModelError(
                f"the index and {what} have different masks; "
                "use the index's own, as `Encoder.for_index(index)` does"
            )

    def fit_encoder(self, encoder: "Encoder", role: str = "model") -> "Encoder":
        """The encoder with this index's mask and `top_k`, or an error if it does not belong."""
        mask = self.header.mask
        self._check(replace(encoder.origin, mask=key_of(mask)), "this encoder", role)
        if encoder.mask is not None and encoder.mask != mask:
            raise ModelError("an index's own mask applies by itself, and this is another one")
        return encoder.with_mask(mask, self.header.top_k)

    def add(
        self,
        entities: Iterable[Entity],
        encoder: "Encoder",
        *,
        merge: bool = False,
        progress: Progress | None = None,
    ) -> int:
        """Insert entities, each replacing any of the same id. Returns how many there were.

        With `merge`, such an entity gains their aliases and attributes instead.
        """
        entities = self._merged(_checked(entities)) if merge else entities
        return self._append(entities, self.fit_encoder(encoder, "entity_model"), progress)

    def _merged(self, entities: Iterable[Entity]) -> Iterable[Entity]:
        given = list(entities)
        rows = self.catalogue.rows_of([entity.id for entity in given])
        merged = {own.id: own for own in self.catalogue.entities(np.unique(rows[rows >= 0]))}
        for own in given:
            merged[own.id] = merged[own.id].merged(own) if own.id in merged else own
        return merged.values()

    def remove(self, ids: Iterable[str]) -> None:
        """Remove entities. If one of the ids is unknown, none is removed."""
        ids = [ids] if isinstance(ids, str) else list(ids)
        rows = self.catalogue.rows_of(ids)
        if (rows < 0).any():
            raise InputError(f"the index has no entity with the id {ids[int(rows.argmin())]!r}")
        self._set_parts(self._tidy(_without(self.catalogue, rows)))

    def _set_parts(self, parts: Sequence[Part]) -> None:
        header = self.header
        k = min(header.top_k, len(header.mask.weights if header.mask else header.types))
        self.catalogue = Catalogue(parts, len(header.types), k)

    @contextmanager
    def _working_in(self, folder: Path) -> Iterator[None]:
        with store.writing(folder):
            self._workplace = folder
            try:
                yield
                self.save(folder)
            except BaseException:
                store.sweep(folder)
                raise
            finally:
                self._workplace = None

    def _append(
        self, entities: Iterable[Entity], source: "Encoder | Embedded", progress: Progress | None
    ) -> int:
        done = read = 0

        def embed(rows: int, text: Iterator[pa.RecordBatch]) -> Iterator[Block]:
            nonlocal done, read
            read += rows
            if isinstance(source, Embedded):
                chunks: Iterable[TypeVectors] = map(source.take, text)
            else:
                chunks = source.stream(chain.from_iterable(map(from_text, text)))
            for vectors in chunks:
                yield self.normalise(vectors)
                done += len(vectors)
                if progress:
                    progress(done, read)

        added = [self._write(text, embed) for text in _by_segment(entities)]
        if isinstance(source, Embedded):
            source.finish()
        parts = list(self.catalogue.parts)
        if parts and added:
            ids = [i for part in added for i in part.segment.labels["id"].to_pylist()]
            parts = _without(self.catalogue, self.catalogue.rows_of(ids))
        self._set_parts(self._tidy(parts + added))
        return done

    def _write(
        self,
        text: Iterable[pa.RecordBatch],
        embed: Callable[[int, Iterator[pa.RecordBatch]], Iterable[Block]],
    ) -> Part:
        shape, exact = (self.catalogue.types, self.catalogue.k), self.header.exact
        write = partial(write_segment, text=text, embed=embed, shape=shape, exact=exact)
        return Part(_written(self._workplace, write), _NO_ROWS)

    def _rewrite_stale(self, folder: Path | None = None) -> None:
        """The segments that are outdated, or that still hold the text of a removed entity."""
        parts = list(self.catalogue.parts)
        for at, part in enumerate(parts):
            if part.segment.is_outdated or part.has_dead_names:
                rewrite = partial(rewrite_segment, old=part.segment, dead=part.dead)
                parts[at] = Part(_written(folder, rewrite), part.dead)
                self._set_parts(parts)

    def _tidy(self, parts: list[Part]) -> list[Part]:
        """Merge the newest parts while they are of a size, so that each row is rewritten rarely."""
        parts = [part for part in parts if len(part)]
        tail = max(0, len(parts) - 1)
        while tail and (newer := sum(map(len, parts[tail:]))):
            if len(parts[tail - 1]) > 4 * newer or len(parts[tail - 1]) + newer > SEGMENT_ROWS:
                break
            tail -= 1
        groups = [[part] for part in parts[:tail]] + [parts[tail:]] * bool(parts)
        return [self._merge(group) for group in groups]

    def _merge(self, parts: list[Part]) -> Part:
        if len(parts) == 1 and len(parts[0].dead) <= _MOST_DEAD * len(parts[0].segment):
            return parts[0]
        old = Catalogue(parts, self.catalogue.types, self.catalogue.k)
        rows = old.living_rows()
        blocks = (old.vectors(rows[at : at + TEXT_ROWS]) for at in range(0, len(rows), TEXT_ROWS))
        return self._write(old.text(), lambda *_: blocks)


def names_alone(entities: Iterable[Entity]) -> Catalogue:
    """A catalogue without vectors, for which no model is needed."""
    return Catalogue(_without_vectors(entities, 1, None), 1, 1)


def for_bare_names(entities: Iterable[Entity], encoder: "Encoder", folder: Path) -> Index:
    """An index in `folder` that has no vectors, and so serves only names that have no context."""
    index = Index.build([], encoder)
    with index._working_in(folder):
        index._set_parts(_without_vectors(entities, len(encoder.types), folder))
    return index


def _without_vectors(entities: Iterable[Entity], types: int, folder: Path | None) -> list[Part]:
    write = partial(write_segment, embed=None, shape=(types, 1), exact=True)
    texts = _by_segment(entities)
    return [Part(_written(folder, partial(write, text=text)), _NO_ROWS) for text in texts]


def _written(folder: Path | None, write: Callable[[Path], Segment]) -> Segment:
    """Without a folder, a segment lives on as its mapped files alone, and so leaves nothing behind."""
    if folder:
        return write(folder)
    scratch = Path(tempfile.mkdtemp(prefix="typevec-"))
    try:
        segment = write(scratch)
    finally:
        storage.remove(scratch)
    if scratch.exists():  # Windows deletes no file that is mapped
        weakref.finalize(segment, storage.remove, scratch)
    return segment


def _checked(entities: Iterable[Entity]) -> Iterator[Entity]:
    for entity in FrameSource(entities, "entities").entities() if is_frame(entities) else entities:
        if not isinstance(entity, Entity):
            raise InputError(f"expected an Entity, not {entity!r:.60}")
        yield entity


def _by_segment(entities: Iterable[Entity]) -> Iterator[Iterator[pa.RecordBatch]]:
    """Each segment's text, which must be read to its end before the next is asked for."""
    batches = _batches(entities)
    for first in batches:
        yield chain([first], islice(batches, SEGMENT_ROWS // TEXT_ROWS - 1))


def _batches(entities: Iterable[Entity]) -> Iterator[pa.RecordBatch]:
    ids, stream, number = UniqueIds(), _checked(entities), 0
    while batch := list(islice(stream, TEXT_ROWS)):
        for entity in batch:
            ids.add(entity.id, "the entities", number := number + 1)
        yield to_text(batch)
    ids.check()


def _without(catalogue: Catalogue, rows: np.ndarray) -> list[Part]:
    starts = catalogue.starts
    return [
        Part(part.segment, np.union1d(part.dead, rows[(start <= rows) & (rows < end)] - start))
        for part, start, end in zip(catalogue.parts, starts, starts[1:], strict=False)
    ]
