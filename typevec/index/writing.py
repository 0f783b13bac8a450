"""Writes segments: a new one from entities, or an old one again without some entities' text."""

import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import marisa_trie
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from typevec.attributes.priors import PRIORS
from typevec.errors import InputError
from typevec.index.candidates import Candidates, Settings
from typevec.index.lexicon import Arrays, build_lexicon
from typevec.index.segment import FAISS, TEXT, TEXT_ROWS, About, Segment, read_text
from typevec.index.sparse import UnitVectors
from typevec.index.wording import learn_wording
from typevec.names.keywords import entity_keywords
from typevec.names.strings import short_hashes
from typevec.records import MAX_ATTRIBUTES, values_of
from typevec.support import storage
from typevec.support.checked import block_checksums
from typevec.vectors import widen

log = logging.getLogger(__name__)

EXACT_UP_TO = 20_000
_LABELS = pa.schema({"id": pa.large_string(), "name": pa.large_string()})
_TELLING = 50  # characters, from which two entities with one description are duplicates
_OF_VECTORS = ("type_ids.npy", "values.npy", "lengths.npy", "basis.npy", FAISS)

Block = tuple[UnitVectors, np.ndarray]  # some vectors, and their lengths before normalising


def write_segment(
    parent: Path,
    text: Iterable[pa.RecordBatch],
    embed: Callable[[int, Iterator[pa.RecordBatch]], Iterable[Block]] | None,
    shape: tuple[int, int],
    exact: bool,
) -> Segment:
    """Store some text, and then the vectors that `embed` gives for its size and batches.

    `shape` is the number of types in all and in a row. All the text is read before any is
    embedded, so that a bad row is met early. Without `embed`, it gets nothing that only context needs.
    """
    folder = _new_folder(parent)
    rows = _write_text(folder, text, with_keywords=embed is not None)
    blocks = embed(rows, _stored_text(folder)) if embed else [_blank(rows, shape[0])]
    _write_vectors(folder, blocks, rows, *shape)
    if rows > EXACT_UP_TO and embed:
        log.info("Indexing the names and vectors of %s entities", f"{rows:,}")
    gain, attributes = _write_names(folder, learn=True), _write_attributes(folder)
    settings: Settings | None = None
    if rows > EXACT_UP_TO and not exact:
        ids, values = (np.asarray(np.load(folder / name, "r")) for name in _OF_VECTORS[:2])
        candidates = Candidates.build(UnitVectors(ids, values, shape[0]))
        settings = candidates.tune()
        candidates.save(folder / FAISS, folder / "basis.npy")
    about = About(
        folder.name, folder.name, rows, 0, settings, gain, _checksums(folder, {}), attributes
    )
    return Segment(parent, about, shape[0])


def _blank(rows: int, types: int) -> Block:
    zeros = np.zeros((rows, 1), np.int32)
    return UnitVectors(zeros, zeros, types), zeros[:, 0]


def rewrite_segment(parent: Path, old: Segment, dead: np.ndarray) -> Segment:
    """The same rows and vectors, with names indexed anew and no text of the `dead` rows."""

    def blanked() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in old.text():
            is_dead = np.isin(np.arange(start, start := start + len(batch)), dead)
            whole = pa.concat_batches(
                [batch.cast(TEXT), pa.record_batch([[""], [""], [""], [[]], [[]]], TEXT)]
            )
            yield whole.take(np.where(is_dead, len(batch), np.arange(len(batch))))

    folder, about, is_outdated = _new_folder(parent), old.about, old.is_outdated
    _write_text(folder, blanked(), with_keywords=is_outdated)
    if not is_outdated:
        keywords = old.read("keywords").copy()
        keywords[dead] = 0
        _save(folder, {"keywords": keywords})
    gain = _write_names(folder, learn=about.wording_gain is None)
    attributes = _write_attributes(folder)
    shared = {
        n: own for n, own in about.files.items() if n in _OF_VECTORS or n.startswith("wording")
    }
    for name in shared:
        old.share(name, folder)
    gain = about.wording_gain if gain is None else gain
    # The first format has one checksum a file, and such a file has been checked whole by now.
    files = _checksums(folder, {n: own for n, own in shared.items() if not old.files[n].is_checked})
    about = About(
        folder.name, about.identity, about.rows, len(dead), about.search, gain, files, attributes
    )
    return Segment(parent, about, old.vectors.width)


def _new_folder(parent: Path) -> Path:
    (folder := parent / f"segment-{secrets.token_hex(8)}").mkdir()
    return folder


def _checksums(folder: Path, known: dict[str, tuple[int, str]]) -> dict[str, tuple[int, str]]:
    files = sorted(folder.iterdir())
    return {f.name: known.get(f.name) or (f.stat().st_size, block_checksums(f)) for f in files}


def _stored_text(folder: Path) -> Iterator[pa.RecordBatch]:
    return read_text(pq.ParquetFile(folder / "entities.parquet", pre_buffer=False))


def _save(folder: Path, arrays: Arrays) -> None:
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            storage.save_array(folder / f"{name}.npy", array)
        else:
            _save_table(folder / f"{name}.arrow", pa.record_batch({name: array}))


def _save_table(path: Path, batch: pa.RecordBatch) -> None:
    with pa.ipc.new_file(str(path), batch.schema) as file:
        file.write_batch(batch)


def description_keys(descriptions: pa.Array) -> np.ndarray:
    """0 for no description, 1 for a short one, and else a hash of it."""
    lengths = pc.utf8_length(descriptions).to_numpy()
    starts = pc.utf8_lower(pc.utf8_slice_codeunits(descriptions, 0, 1000))
    return np.where(lengths >= _TELLING, short_hashes(starts) | 2, lengths > 0).astype(np.uint32)


def _write_text(folder: Path, text: Iterable[pa.RecordBatch], with_keywords: bool = True) -> int:
    labels, words, keys, waiting = [], [], [], TEXT.empty_table()
    with pq.ParquetWriter(folder / "entities.parquet", TEXT, compression="zstd") as writer:
        for batch in text:
            labels.append(batch.select(_LABELS.names).cast(_LABELS))
            if with_keywords:
                words.append(entity_keywords(batch["name"], batch["description"]))
            keys.append(description_keys(batch["description"]))
            waiting = pa.concat_tables([waiting, pa.Table.from_batches([batch]).cast(TEXT)])
            while len(waiting) >= TEXT_ROWS:
                writer.write_table(waiting.slice(0, TEXT_ROWS))
                waiting = waiting.slice(TEXT_ROWS)
        if len(waiting):
            writer.write_table(waiting)
    _save_table(folder / "labels.arrow", whole := pa.concat_batches(labels))
    rows = np.flatnonzero(pc.not_equal(whole["name"], "").to_numpy(False))
    ids = whole["id"].take(rows).to_pylist()
    trie = marisa_trie.Trie(ids)
    (folder / "ids.marisa").write_bytes(trie.tobytes())
    id_rows = rows[np.argsort(np.fromiter(map(trie.key_id, ids), np.int64, len(ids)))]
    arrays: Arrays = {"description_keys": np.concatenate(keys), "id_rows": id_rows.astype("u4")}
    _save(folder, arrays | ({"keywords": np.concatenate(words)} if words else {}))
    return len(whole)


def _write_names(folder: Path, learn: bool) -> float | None:
    """Returns what the catalogue's wording gains, if that was tried."""
    arrays: dict[str, Any] = build_lexicon(_stored_text(folder))
    wording, gain = learn_wording(arrays.__getitem__) if learn else ({}, None)
    _save(folder, arrays | wording)
    return gain


def _write_attributes(folder: Path) -> dict[str, int]:
    """Returns how many rows have each."""
    stored = pq.ParquetFile(folder / "entities.parquet").read(["attributes"])["attributes"]
    maps = stored.cast(pa.map_(pa.string(), pa.large_string())).combine_chunks()
    counts = {own["values"]: own["counts"] for own in maps.keys.value_counts().to_pylist()}
    if len(counts) > MAX_ATTRIBUTES:
        raise InputError(f"there are {len(counts):,} attributes; the limit is {MAX_ATTRIBUTES:,}")
    if counts:
        columns = {name: own for name, compute in PRIORS.items() if (own := compute(maps)).any()}
        _save(folder, {"attributes": maps, **columns})
    if "same_as" in counts:
        cells = enumerate(pc.map_lookup(maps, "same_as", "first").to_pylist())
        others = ((own, (row,)) for row, cell in cells if cell for own in values_of(cell))
        (folder / "same_as.marisa").write_bytes(marisa_trie.RecordTrie("<I", others).tobytes())
    return counts


def _write_vectors(folder: Path, blocks: Iterable[Block], rows: int, types: int, k: int) -> None:
    id_type = "<u2" if types <= 1 << 16 else "<i4"
    with (
        (folder / "type_ids.npy").open("wb") as ids,
        (folder / "values.npy").open("wb") as values,
        (folder / "lengths.npy").open("wb") as lengths,
    ):
        storage.start_npy(ids, id_type, rows, k)
        storage.start_npy(values, "<f4", rows, k)
        storage.start_npy(lengths, "<f4", rows)
        for vectors, own_lengths in blocks:
            ids.write(widen(vectors.ids, k).astype(id_type).tobytes())
            values.write(widen(vectors.values, k).astype("<f4").tobytes())
            lengths.write(own_lengths.astype("<f4").tobytes())
