"""The encoder: mentions and entities in, type vectors out."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import numpy as np

from typevec.detection.finder import Finder, Lookup, Marked
from typevec.errors import InputError, ModelError
from typevec.export.cache import Graphs
from typevec.export.sources import lasting, load_model, locate
from typevec.files.memory import as_rows, is_frame, item_chunks, row_chunks
from typevec.files.rows import Row
from typevec.model.folder import BUILT_IN, Model, Overlap
from typevec.model.masks import Mask, key_of
from typevec.model.rules import Rules
from typevec.records import Entity, Item, Mention, text_checksum
from typevec.runtime.devices import Device, choose_device
from typevec.runtime.engine import Engine
from typevec.runtime.overlap import overlap
from typevec.runtime.sessions import HIDDEN, LOGITS, top_types
from typevec.support.notices import Notices
from typevec.support.storage import StrPath
from typevec.vectors import TEXT_CHECKSUM, Origin, TypeVectors, sigmoid

if TYPE_CHECKING:
    import pyarrow as pa
    from scipy import sparse

log = logging.getLogger(__name__)

DEFAULT_TOP_K = 128
_CHUNK_VALUES = 8_000_000

T = TypeVar("T")


class Indexed(Protocol):
    """What an encoder needs of an `Index`."""

    @property
    def models(self) -> tuple[StrPath | None, StrPath | None]: ...

    @property
    def origin(self) -> Origin: ...

    def fit_encoder(self, encoder: "Encoder") -> "Encoder": ...


@dataclass(frozen=True)
class Runner:
    """One model on one device. `source` is what loads it again: None for the built-in model."""

    source: str | None
    graphs: Graphs
    device: Device
    precision: str
    threads: int | None

    @classmethod
    def load(
        cls,
        source: StrPath | None,
        device: Device,
        precision: str,
        threads: int | None,
        overlap: Overlap = "short",
    ) -> "Runner":
        model = load_model(source)
        graphs = Graphs(replace(model, spec=replace(model.spec, overlap=overlap)))
        name = None if source is None or model.folder == BUILT_IN else lasting(source)
        return cls(name, graphs, device, graphs.choose_precision(device, precision), threads)

    def engine(self, mask: Mask | None) -> Engine:
        return self.graphs.engine(self.device, self.precision, mask, self.threads)

    @cached_property
    def built_in_engine(self) -> Engine:
        """It finds the names for a model that has no tagger."""
        return Runner.load(None, self.device, "auto", self.threads).engine(None)


class Encoder:
    """Turns mentions and entities into type vectors. Threads may share one."""

    def __init__(
        self,
        mentions: Runner,
        entities: Runner | None = None,
        *,
        mask: Mask | None = None,
        rules: Rules | None = None,
        top_k: int = DEFAULT_TOP_K,
    ) -> None:
        self.mentions = mentions
        self.entities = entities or mentions
        if self.entities.graphs.model.types != self.types:
            raise ModelError("the model and the entity model have different types")
        self.mask = mask = mask and mask.spelt_as(self.types)
        self.rules = self._checked(rules)
        self.top_k = _checked_top_k(top_k)
        self._runners = [mentions, entities] if entities else [mentions]
        self.engines = [runner.engine(mask) for runner in self._runners]
        self.notices = Notices()

    @classmethod
    def load(
        cls,
        model: StrPath | None = None,
        *,
        entity_model: StrPath | None = None,
        device: str = "auto",
        precision: str = "auto",
        mask: Mask | StrPath | None = None,
        rules: Rules | StrPath | None = None,
        top_k: int = DEFAULT_TOP_K,
        threads: int | None = None,
        overlap: Overlap | None = None,
    ) -> "Encoder":
        """Load a model folder, a hub name or `"fast"`; by default, the built-in model.

        Entities are read by `entity_model`, if there is one. `auto` is CUDA in fp16 where it can
        be used, else the CPU in int8, and fp32 for a model that fails the parity check.
        `overlap="long"` lays a long text's windows as release 0.1.0 did.
        """
        if overlap not in (None, "short", "long"):
            raise InputError(f"unknown overlap {overlap!r}; use short or long")
        if precision not in ("auto", "fp32", "fp16", "int8"):
            raise InputError(f"unknown precision {precision!r}; use auto, fp32, fp16 or int8")
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}; it must be at least 1")
        if device == "auto":
            device = {"int8": "cpu", "fp16": "cuda"}.get(precision, device)
        place = choose_device(device)
        mentions = Runner.load(model, place, precision, threads, overlap or "short")
        entities = Runner.load(entity_model, place, precision, threads) if entity_model else None
        mask = mask if isinstance(mask, Mask | None) else Mask.load(mask)
        rules = rules if isinstance(rules, Rules | None) else Rules.load(rules)
        return cls(mentions, entities, mask=mask, rules=rules, top_k=top_k)

    @classmethod
    def for_index(
        cls,
        index: Indexed,
        model: StrPath | None = None,
        *,
        entity_model: StrPath | None = None,
        **options: Any,
    ) -> "Encoder":
        """Load an index's models and mask. Name a model only if it has moved, or is a shallow copy.

        Entities are read by the index's own model even so.
        """
        own, for_entities = index.models
        if model and not for_entities:
            given, origin = load_model(model), index.origin
            if given.fingerprint != origin.model and origin.family in (
                given.stands_for,
                given.fingerprint,
            ):
                with suppress(ModelError):  # if it has gone, linking can do without it
                    for_entities = locate(own) and (own or BUILT_IN)
        encoder = cls.load(model or own, entity_model=entity_model or for_entities, **options)
        return index.fit_encoder(encoder)

    @property
    def model(self) -> Model:
        return self.mentions.graphs.model

    @property
    def types(self) -> tuple[str, ...]:
        """The type names. A type's id is its position."""
        return self.model.types

    @property
    def device(self) -> str:
        return str(self.mentions.device)

    @property
    def precision(self) -> str:
        return " and ".join(dict.fromkeys([self.mentions.precision, self.entities.precision]))

    @property
    def where(self) -> str:
        return f"{self.device} in {self.precision}"

    @property
    def origin(self) -> Origin:
        own, other = self.model, self.entities.graphs.model
        return Origin(own.fingerprint, other.fingerprint, key_of(self.mask), own.stands_for)

    def width(self, top_k: int | None = None) -> int:
        """How many types a vector holds, before rules."""
        asked = self.top_k if top_k is None else _checked_top_k(top_k)
        return min(asked, len(self.mask.weights if self.mask else self.types))

    def rows_at_once(self, top_k: int | None = None) -> int:
        """How many items make a chunk: enough to keep the device busy, in bounded memory."""
        return min(self.engines[0].chunk_size, max(1, _CHUNK_VALUES // self.width(top_k)))

    def with_mask(self, mask: Mask | None, top_k: int | None = None) -> "Encoder":
        """The same models, with their heads cut to a mask's types."""
        other = copy.copy(self)
        mask = mask and mask.spelt_as(self.types)
        other.mask, other.top_k = mask, top_k or self.top_k
        if key_of(mask) != self.origin.mask:
            other.engines = [runner.engine(mask) for runner in self._runners]
        return other

    def with_rules(self, rules: Rules | None) -> "Encoder":
        """The same models, with other rules."""
        other = copy.copy(self)
        other.rules = self._checked(rules)
        return other

    @contextmanager
    def apart(self) -> Iterator["Encoder"]:
        """The same encoder, whose work other calls do not queue behind. It stops with the block."""
        other = copy.copy(self)
        with ExitStack() as stack:
            other.engines = [stack.enter_context(engine.apart()) for engine in self.engines]
            yield other

    def pieces(self, names: Sequence[str]) -> np.ndarray:
        """As `TextTokenizer.pieces`."""
        return self.mentions.graphs.sequencer.tokenizer.pieces(names)

    def find(self, texts: Iterable[str]) -> list[Mention]:
        """The names in some plain documents. A mention's id is its document's number."""
        found = self._items(texts)
        return [Mention(m.text, m.start, m.end, id=m.id) for m in found if isinstance(m, Mention)]

    def with_names(
        self, rows: Iterable[Row], lookup: Lookup | None = None, marked: Marked | None = None
    ) -> Iterator[Row]:
        """The rows, with the mentions of each plain document found."""

        def engine() -> Engine:
            return self.engines[0] if self.mentions.graphs.tagger else self.mentions.built_in_engine

        def on_foreign() -> None:
            how = "only the knowledge base's own names" if lookup else "no names"
            self.notices.say(f"Some text does not read as English, so {how} are found in it")

        return Finder(engine, on_foreign, lookup, marked).rows(rows)

    def _items(self, values: Iterable[Any]) -> Iterator[Item]:
        if isinstance(values, list) and all(isinstance(own, Mention | Entity) for own in values):
            return iter(values)
        return (item for row in self.with_names(as_rows(values, "embed")) for item in row.items)

    @overload
    def embed(
        self, items: Iterable[Item], *, top_k: int | None = None, min_probability: float = 0
    ) -> TypeVectors: ...

    @overload
    def embed(
        self, items: Any, *, top_k: int | None = None, min_probability: float = 0, **reading: Any
    ) -> Any: ...

    def embed(
        self, items: Any, *, top_k: int | None = None, min_probability: float = 0, **reading: Any
    ) -> Any:
        """One row an item, in order, holding its `top_k` most probable types.

        A `str` is a plain document, and gives a row for each mention that `find` gives.
        A table in gives an Arrow table out. `columns`, `context_columns` and `keep` apply to one.
        """
        if is_frame(items):
            from typevec.files.frames import through_frame

            options: dict[str, Any] = {"top_k": top_k, "min_probability": min_probability}
            return through_frame(items, "embed", reading, partial(self.embed_rows, **options))
        if reading:
            raise InputError(f"{next(iter(reading))} is no option for a list of items")
        chunks = list(self.stream(items, top_k=top_k, min_probability=min_probability))
        if chunks:
            return TypeVectors.concatenate(chunks)
        shape = (0, self.width(top_k))
        return TypeVectors(
            np.zeros(shape, np.int32), np.zeros(shape, "f4"), self.types, self.origin
        )

    def stream(
        self, items: Iterable[Item], *, top_k: int | None = None, min_probability: float = 0
    ) -> Iterator[TypeVectors]:
        """`embed`, a chunk at a time, reading a little ahead. The input may be endless."""
        chunks = (
            (None, chunk) for chunk in item_chunks(self._items(items), self.rows_at_once(top_k))
        )
        for _, vectors in self.pipeline(chunks, top_k=top_k, min_probability=min_probability):
            yield vectors

    def pipeline(
        self,
        chunks: Iterable[tuple[T, Sequence[Item]]],
        *,
        top_k: int | None = None,
        min_probability: float = 0,
    ) -> Iterator[tuple[T, TypeVectors]]:
        """`stream`, for chunks of the caller's own, each with a value that comes back beside it."""
        if not 0 <= min_probability <= 1:
            raise InputError(f"min_probability is {min_probability}; it must lie in [0, 1]")
        tagged = (((tag, items), items) for tag, items in chunks)
        for (tag, items), outputs in overlap(self.engines, tagged, top_types(self.width(top_k))):
            if not outputs:
                yield tag, self.embed([], top_k=top_k)
                continue
            vectors = TypeVectors(outputs[0], outputs[1], self.types, self.origin)
            if self.rules:
                vectors = self.rules.apply(vectors, items)
            if min_probability:
                vectors.probabilities[vectors.probabilities < min_probability] = 0
            yield tag, vectors

    def row_vectors(
        self, rows: Iterable[Row], **options: Any
    ) -> Iterator[tuple[list[Row], TypeVectors]]:
        """One or more chunks of rows, each with its items' vectors."""
        chunks = row_chunks(self.with_names(rows), self.rows_at_once(options.get("top_k")))
        return self.pipeline(
            ((c, [item for row in c for item in row.items]) for c in chunks), **options
        )

    def embed_rows(
        self, rows: Iterable[Row], kept: Mapping[str, Any], **options: Any
    ) -> Iterator["pa.Table"]:
        """What `typevec embed` writes, a chunk at a time."""
        import pyarrow as pa

        from typevec.files.results import with_keys, with_ranks

        for chunk, vectors in self.row_vectors(rows, **options):
            table = with_ranks(vectors.to_arrow(), self.width(options.get("top_k")))
            checksums = [
                text_checksum(item.name, item.description) if isinstance(item, Entity) else None
                for row in chunk
                for item in row.items
            ]
            column = pa.array(checksums, pa.uint32())
            yield with_keys(chunk, table, kept).append_column(TEXT_CHECKSUM, column)

    def stream_dense(self, items: Iterable[Item | Row]) -> Iterator[np.ndarray]:
        """Every type's probability, float32 [rows, types] a chunk. A masked type has 0."""
        size = min(self.rows_at_once(), max(1, _CHUNK_VALUES // len(self.types)))
        kept = np.flatnonzero(self.mask.over(self.types)) if self.mask else slice(None)
        for chunk, (logits,) in overlap(
            self.engines, ((c, c) for c in item_chunks(self._items(items), size)), LOGITS
        ):
            dense = np.zeros((len(logits), len(self.types)), np.float32)
            dense[:, kept] = sigmoid(logits)
            for row, change in (
                self.rules.changes(chunk, self.types) if self.rules else {}
            ).items():
                dense[row, list(change)] = list(change.values())
            yield dense

    def weighted(self, items: Iterable[Item]) -> "sparse.csr_matrix":
        """The vectors times the square root of the mask's weights, [rows, types]."""
        matrix = self.embed(items).to_scipy()
        if self.mask:
            matrix.data *= np.sqrt(self.mask.over(self.types))[matrix.indices]
        return matrix

    def cosines(self, pairs: Iterable[tuple[Item, Item]]) -> np.ndarray:
        """The masked cosine of each pair."""
        matrix = self.weighted(item for first, second in pairs for item in (first, second))
        first, second = matrix[0::2].astype(float), matrix[1::2].astype(float)
        ab, aa, bb = (
            x.multiply(y).sum(axis=1).A1
            for x, y in [(first, second), (first, first), (second, second)]
        )
        return ab / np.maximum(np.sqrt(aa * bb), 1e-300)

    def corefer(self, first: Item, second: Item, threshold: float = 0.5) -> bool:
        """The paper's test of whether two mentions mean the same entity."""
        return bool(self.cosines([(first, second)])[0] > threshold)

    def hidden(self, items: Iterable[Item]) -> np.ndarray:
        """The pooled vectors that the type head reads: float32 [rows, width]."""
        chunks = ((None, chunk) for chunk in item_chunks(self._items(items), self.rows_at_once()))
        parts = [hidden for _, (hidden,) in overlap(self.engines, chunks, HIDDEN)]
        return np.concatenate(parts) if parts else self.model.weight("head.weight")[:0]

    def _checked(self, rules: Rules | None) -> Rules | None:
        if rules:
            rules.settings(self.types)
        return rules


@dataclass(frozen=True)
class ModelOptions:
    """The arguments of `Encoder.load`, as a value that can travel to a worker."""

    model: str | None = None
    entity_model: str | None = None
    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    mask: Mask | None = None
    rules: Rules | None = None
    top_k: int = DEFAULT_TOP_K
    overlap: Overlap | None = None

    def load(self, index: Indexed | None = None, *, quiet: bool = False) -> Encoder:
        """With an index, its models are the default."""
        options = vars(self)
        encoder = Encoder.load(**options) if index is None else Encoder.for_index(index, **options)
        if not quiet:
            log.info("Running on %s", encoder.where)
        return encoder


def _checked_top_k(top_k: int) -> int:
    if top_k < 1:
        raise InputError(f"top_k is {top_k}; it must be at least 1")
    return top_k
