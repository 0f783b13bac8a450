import json
import random
import shutil
import subprocess
import sys
import tempfile

import faiss
import numpy as np
import pyarrow.parquet as pq
import pytest
from support import cosines, make_checkpoint, mention_rows, sentence, zero_the_middle

from typevec import Encoder, Entity, Index, Linker, Mask, Mention
from typevec.errors import FormatError, InputError, ModelError, TypevecError
from typevec.index import index as index_module
from typevec.index import store, writing
from typevec.support import checked

QUERIES = [Mention(**row) for row in mention_rows(150)]


def invent(count, seed=0, first=0):
    rng = random.Random(seed)
    return [Entity(sentence(rng, 2), sentence(rng, 4), id=str(first + i)) for i in range(count)]


def exact(encoder, entities, weights=1.0):
    return cosines(encoder.embed(QUERIES).to_numpy(), encoder.embed(entities).to_numpy(), weights)


def assert_exact(index, encoder, entities, k=7, weights=1.0, **options):
    expected = exact(encoder, entities, weights)
    ids, found = index.search(encoder.embed(QUERIES), k, **options)
    column = {entity.id: at for at, entity in enumerate(entities)}
    assert np.allclose(found, -np.sort(-expected)[:, :k], atol=1e-5)
    assert np.allclose(
        found, np.take_along_axis(expected, np.vectorize(column.get)(ids), 1), atol=1e-5
    )


@pytest.fixture(scope="module")
def large(tiny, tmp_path_factory):
    folder, entities = tmp_path_factory.mktemp("large"), invent(6000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "EXACT_UP_TO", 1000)
        Index.build(entities, tiny, folder=folder)
    return folder, entities


@pytest.mark.parametrize("count", [3, 300, 2500])
def test_a_small_index_is_exact(count, tiny, tmp_path):
    entities = invent(count)
    Index.build(entities, tiny).save(tmp_path)
    index = Index.load(tmp_path)
    assert_exact(index, tiny, entities)
    assert list(index) == entities and index[entities[-1].id] == entities[-1]


def test_an_empty_index(tiny):
    assert Index.build([], tiny).search(tiny.embed(QUERIES[:2]))[0].shape == (2, 0)


def test_approximate_search_rescores_exactly_and_knows_its_recall(large, tiny):
    index, entities = Index.load(large[0]), large[1]
    expected = exact(tiny, entities)
    ids, found = index.search(tiny.embed(QUERIES), 10)
    assert np.allclose(found, np.take_along_axis(expected, ids.astype(int), 1), atol=1e-5)
    recall = (found >= -np.sort(-expected)[:, [9]] - 1e-5).mean()
    assert index.info()["search"] == "approximate"
    assert recall > 0.9 and abs(recall - index.info()["recall_at_10"]) < 0.06
    assert_exact(index, tiny, entities, exact=True)
    assert index.search(tiny.embed(QUERIES[:1]), 10**6)[0].shape == (1, 6000)


def test_the_gpu_form_of_the_index_as_far_as_a_cpu_can_run_it(large, tiny, monkeypatch):
    moved = []
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(
        faiss, "index_cpu_to_gpu", lambda r, n, i: moved.append(i) or i, raising=False
    )
    _, found = Index.load(large[0]).search(tiny.embed(QUERIES), 10, device="cuda:0")
    assert [type(i) for i in moved] == [faiss.IndexIVFScalarQuantizer]
    assert (found >= -np.sort(-exact(tiny, large[1]))[:, [9]] - 1e-5).mean() > 0.9


def test_removed_neighbours_never_come_back(large, tiny):
    index, query = Index.load(large[0]), tiny.embed(QUERIES[:1])
    nearest = index.search(query, 510, exact=True)[0][0]
    index.remove(nearest[:500])
    assert index.info()["segments"][0]["entities"] == 5500
    assert set(index.search(query, 10)[0][0]) == set(nearest[500:])


def test_any_run_of_changes_equals_a_rebuild(tiny, tmp_path):
    rng, truth = random.Random(0), {entity.id: entity for entity in invent(300)}
    Index.build(truth.values(), tiny, folder=tmp_path)
    for step in range(1, 16):
        with Index.editing(tmp_path) as index:
            if step % 3:
                more = invent(rng.randint(1, 25), step, rng.randrange(350))
                truth |= {entity.id: entity for entity in more}
                index.add(more, tiny)
            else:
                index.remove([truth.pop(key).id for key in rng.sample(sorted(truth), 12)])
        index = Index.load(tmp_path)
        assert {entity.id: entity for entity in index} == truth
        assert_exact(index, tiny, list(truth.values()))
        assert len(list(tmp_path.glob("segment-*"))) == len(index.catalogue.parts) <= 4


def test_a_build_larger_than_a_segment(tiny, monkeypatch):
    monkeypatch.setattr(index_module, "SEGMENT_ROWS", 2048)
    entities = invent(4200)
    index = Index.build(entities, tiny)
    assert [len(part) for part in index.catalogue.parts] == [2048, 2048, 104]
    assert_exact(index, tiny, entities)


def test_a_failed_change_changes_nothing(tiny, tmp_path):
    Index.build(invent(5), tiny, folder=tmp_path)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(InputError, match="row 2: the id '9' is also that of the entities, row 1"):
        with Index.editing(tmp_path) as index:
            index.add(invent(1, first=9) * 2, tiny)
    with (
        pytest.raises(InputError, match="no entity with the id 'x'"),
        Index.editing(tmp_path) as index,
    ):
        index.remove(["0", "x"])
    assert sorted(tmp_path.iterdir()) == before and len(Index.load(tmp_path)) == 5


def test_a_stale_copy_cannot_undo_a_change_but_can_still_be_read(tiny, tmp_path):
    entities = invent(5)
    Index.build(entities, tiny, folder=tmp_path)
    stale = Index.load(tmp_path)
    with Index.editing(tmp_path) as index:
        index.remove(["0", "1"])
    with pytest.raises(TypevecError, match="has changed since"):
        stale.save(tmp_path)
    assert list(stale) == entities
    assert_exact(stale, tiny, entities)


_ADD = """
import os, sys
from typevec import Encoder, Entity, Index
folder, name, crash_at = sys.argv[1], sys.argv[2], int(sys.argv[3])
encoder = Encoder.for_index(Index.load(folder), precision="fp32")
steps = 0
def crash(event, args):
    global steps
    writes = event in ("os.rename", "os.remove", "os.mkdir") or (event == "open" and "w" in str(args[1]))
    if writes and (steps := steps + 1) == crash_at:
        os._exit(9)
sys.addaudithook(crash)
with Index.editing(folder) as index:
    index.add([Entity(name), Entity(name + "2")], encoder)
"""


def test_a_crash_at_any_write_leaves_the_old_index_or_the_new(tiny, tmp_path):
    Index.build(invent(3), tiny, folder=tmp_path / "start")
    sizes = []
    for crash_at in range(1, 300, 7):
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(crash_at))
        status = subprocess.call([sys.executable, "-c", _ADD, folder, "new", str(crash_at)])
        sizes.append(len(list(Index.load(folder))))
        with Index.editing(folder) as index:
            index.remove(["0"])
        assert len(list(folder.glob("*segment*"))) == 1
        if status == 0:
            break
    assert sizes == sorted(sizes) and set(sizes) == {3, 5} and sizes.count(5) > 1


def test_writers_take_turns(tiny, tmp_path):
    Index.build(invent(3), tiny, folder=tmp_path)
    writers = [
        subprocess.Popen([sys.executable, "-c", _ADD, tmp_path, name, "0"]) for name in "abcd"
    ]
    while any(writer.poll() is None for writer in writers):
        assert len(Index.load(tmp_path)) % 2 == 1
    assert [writer.returncode for writer in writers] == [0] * 4 and len(Index.load(tmp_path)) == 11


def test_damage_to_any_file_is_noticed(large, tmp_path):
    folder = shutil.copytree(large[0], tmp_path / "copy")
    for file in [*folder.glob("segment-*/*"), folder / "typevec-index.json"]:
        content = file.read_bytes()
        flipped = bytearray(content)
        flipped[len(content) // 2] ^= 1
        for broken in (content[: len(content) // 2], flipped):
            file.write_bytes(broken)
            with pytest.raises(FormatError, match="damaged"):
                Index.load(folder)
        file.write_bytes(content)


def test_foreign_and_newer_folders(tiny, tmp_path):
    (tmp_path / "thesis.doc").write_text("mine")
    with pytest.raises(FormatError, match="not a typevec index"):
        Index.load(tmp_path)
    with pytest.raises(InputError, match="not an index"):
        Index.build(invent(1), tiny).save(tmp_path)
    (tmp_path / "typevec-index.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(FormatError, match="newer typevec"):
        Index.load(tmp_path)


def test_another_model_is_refused_until_the_index_is_embedded_again(tiny, tiny_model, tmp_path):
    entities = invent(20)
    index = Index.build(entities, tiny, folder=tmp_path / "index")
    other = Encoder.load(make_checkpoint(tmp_path / "other", "bert", seed=1))
    for use in (
        lambda: index.search(other.embed(QUERIES)),
        lambda: Linker(other, index),
        lambda: index.add(entities, other),
    ):
        with pytest.raises(ModelError, match="different models"):
            use()
    index.search(Encoder.load(tiny_model, precision="int8").embed(QUERIES))
    Index.reembed(tmp_path / "index", other)
    assert_exact(Index.load(tmp_path / "index"), other, entities)


def test_two_models(tiny, tiny_model, tmp_path):
    other = make_checkpoint(tmp_path / "other", "bert", seed=1)
    entities = invent(20)
    Index.build(entities, Encoder.load(tiny_model, entity_model=other), folder=tmp_path / "index")
    index = Index.load(tmp_path / "index")
    assert_exact(index, Encoder.for_index(index), entities)
    with pytest.raises(ModelError, match="different models"):
        index.add(entities, tiny)


def test_a_mask_gives_the_papers_cosine(tiny, tmp_path):
    weights = np.random.default_rng(0).random(200) * (np.arange(200) % 3 == 0)
    masked, entities = tiny.with_mask(Mask(dict(zip(tiny.types, weights, strict=True)))), invent(50)
    Index.build(entities, masked, folder=tmp_path)
    index = Index.load(tmp_path)
    assert_exact(index, Encoder.for_index(index, precision="fp32"), entities, weights=weights)
    with pytest.raises(ModelError, match="different masks"):
        index.search(tiny.embed(QUERIES))
    with pytest.raises(ModelError, match="another one"):
        Linker(tiny.with_mask(Mask({"type 0": 1})), index)


def test_damage_is_found_in_what_there_was_no_time_to_check(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_CHECKING_SECONDS", -1)
    monkeypatch.setattr(checked, "BLOCK", 4096)
    entities, queries = invent(2500), tiny.embed(QUERIES)
    Index.build(entities, tiny, folder=tmp_path)

    def use(index):
        names = [{"name": e.name + "x", "description": e.description} for e in entities[::20]]
        found = Linker(tiny, index).link(names, explain=True)
        return index.search(queries)[0].tolist(), list(index), index["7"], found

    expected, found = use(Index.load(tmp_path)), []
    for file in tmp_path.glob("segment-*/*"):
        content = file.read_bytes()
        zero_the_middle(file, 8)
        index = Index.load(tmp_path)
        try:
            assert use(index) == expected
        except FormatError as error:
            assert file.name in str(error)
            found.append(file.name)
        file.write_bytes(content)
    assert {"values.npy", "type_ids.npy", "forms.arrow", "entities.parquet", "keys.npy"} <= {*found}


@pytest.mark.parametrize("change", ["remove", "replace"])
def test_an_entitys_text_is_gone_once_the_change_is_saved(change, tiny, tmp_path):
    secret = Entity("Quixlotl", "Zebrafinch ledger", id="private-id", aliases=["Yggdrasilo"])
    Index.build([*invent(50), secret], tiny, folder=tmp_path)
    with Index.editing(tmp_path) as index:
        index.remove([secret.id]) if change == "remove" else index.add(
            [Entity("a", id=secret.id)], tiny
        )
    stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    stored += [str(pq.read_table(f).to_pylist()).encode() for f in tmp_path.rglob("*.parquet")]
    words = [b"quixlotl", b"zebrafinch", b"yggdrasilo"] + [b"private-id"] * (change == "remove")
    assert not [word for word in words for content in stored if word in content.lower()]
    assert list(Index.load(tmp_path))[:50] == invent(50)


def test_changes_that_are_not_saved_leave_no_files(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    index = Index.build(invent(5), tiny)
    for step in range(5):
        index.add(invent(1, first=10 + step), tiny)
    assert not list(tmp_path.iterdir())
    index.save(tmp_path / "kb")
    assert len(list(Index.load(tmp_path / "kb"))) == 10
