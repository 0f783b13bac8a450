"""Work that is left out or shared for speed changes no answer."""

import random
import re
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES, WORDS, read_csv, read_jsonl, sentence, write_jsonl

from typevec import Encoder, Entity, Index, Linker
from typevec.names.columns import Names
from typevec.names.keywords import keywords
from typevec.names.words import form_of, words_of
from typevec.runtime.engine import Engine
from typevec.support.threads import mapped


def test_bare_names_against_a_file_run_no_model_and_link_as_against_an_index(cli, kb, monkeypatch):
    names = write_jsonl("in.jsonl", [{"name": n} for n in ("Paris", "bjorn borg", "Jagaur", "Xy")])
    expected = cli("link", names, "--kb", kb).stdout
    with monkeypatch.context() as patch:
        patch.delattr(Engine, "submit")
        assert cli("link", names, "--kb", EXAMPLES / "entities.jsonl").stdout == expected
    assert read_jsonl(expected)[1]["entity_name"] == "Björn Borg"


@pytest.mark.parametrize(
    ("last", "options"),
    [
        ({"name": "Jaguar", "description": "a big cat"}, []),
        ({"text": "The Jaguar hunts at night.", "mention": "Jaguar"}, []),
        ({"name": "Jaguar", "note": "a big cat"}, ["--context-columns", "note"]),
        ({"name": "Jaguar"}, ["--explain"]),
        ({"name": "Jaguar"}, ["--cosine-only"]),
        ({"name": "Jaguar"}, ["--type", "animals"]),
    ],
)
def test_a_file_is_embedded_if_any_row_or_option_needs_types(cli, kb, last, options):
    names = write_jsonl("in.jsonl", [{"name": "Paris", "note": ""}] * 1500 + [last])
    found = cli("link", names, "--kb", EXAMPLES / "entities.jsonl", *options).stdout
    assert found == cli("link", names, "--kb", kb, *options).stdout


def test_threads_and_batches_change_no_link(encoder):
    rng = random.Random(0)
    index = Index.build([Entity(sentence(rng, 3), id=str(n)) for n in range(300)], encoder)
    names = [" ".join(rng.sample(e.name.split(), 2)) for e in rng.choices([*index], k=4000)]
    together = Linker(encoder, index).link(pa.table({"name": names}))["candidates"].to_pylist()
    alone = Linker(Encoder.load(device="cpu", threads=1), index)
    for at in rng.sample(range(len(names)), 20):
        assert alone.link(pa.table({"name": [names[at]]}))["candidates"][0].as_py() == together[at]


def test_mapped_keeps_the_order_and_stops_with_its_reader():
    assert [*mapped(lambda n: n * n, range(50), 3)] == [n * n for n in range(50)]
    assert [*mapped(lambda _: threading.current_thread(), [0], 3)] == [threading.current_thread()]
    source = iter(range(1000))
    results = mapped(str, source, 2)
    assert next(results) == "0"
    results.close()
    assert next(source) <= 4
    with pytest.raises(ZeroDivisionError):
        [*mapped(lambda n: 1 / n, [2, 1, 0, 1], 2)]


def test_near_names_are_those_of_a_dense_product(encoder):
    rng = random.Random(1)
    index = Index.build([Entity(sentence(rng, 2), id=str(n)) for n in range(200)], encoder)
    catalogue, asked = index.catalogue, Names([form_of(word) for word in rng.sample(WORDS, 300)])
    everything = catalogue.near(asked.features, 10_000, 0)
    scores = np.zeros((300, catalogue.form_count))
    scores[everything[0], everything[1]] = everything[2]
    query, form, score = catalogue.near(asked.features, 4, 0.6)
    assert score.tolist() == scores[query, form].tolist()
    for at, own in enumerate(scores):
        expected = [s for s in sorted(own, reverse=True)[:4] if s and s >= 0.6 * own.max()]
        assert sorted(score[query == at], reverse=True) == expected


@given(st.from_regex(r'\A\(?"?([A-Za-z]{1,4}|[0-9]{1,4})"?\)?[,.:;]?"?\Z'))
def test_a_word_with_its_signs_has_the_form_of_its_parts(piece):
    assert form_of(piece).split() == [word.text for word in words_of(piece)]


@given(
    st.lists(
        st.lists(st.sampled_from([*WORDS[:30], "IL-6,", "(the)", "!!"]), max_size=6), max_size=5
    )
)
def test_keywords_of_texts_together_are_those_of_each_word(texts):
    found = keywords(pa.array([" \n".join(words) for words in texts], pa.string()))
    for at, words in enumerate(texts):
        alone = [key for word in words for key in keywords(pa.array([word])).tolist()]
        assert (found[found >> 32 == at] & 0xFFFFFFFF).tolist() == alone


def test_a_flat_table_has_the_nested_results(cli, kb):
    for output in ("out.csv", "out.jsonl"):
        cli("link", EXAMPLES / "mentions.jsonl", "--kb", kb, "--top", 2, "--explain", "-o", output)
    nested = read_jsonl(Path("out.jsonl"))
    assert {link["entity"] is None for link in nested} == {True, False}
    for flat, link in zip(read_csv("out.csv"), nested, strict=True):
        listed = [None] * (link["entity"] is None) + link["candidates"] + [None] * 2
        assert [flat["entity"], flat["entity_2"]] == [
            own["entity"] if own else "" for own in listed[:2]
        ]
        assert float(flat["confidence"]) == link["confidence"]
        assert flat["cosine_2"] == (str(listed[1]["cosine"]) if listed[1] else "")
        assert re.fullmatch(r"(\{.*\})?", flat["shared_types"])


def test_the_nearest_name_is_judged_among_the_living_of_all_segments(encoder):
    fillers = [Entity(f"Filler {word}") for word in WORDS[:60]]
    best, far = Entity("Northern Railway Museum"), Entity("Railway Inn")

    def listed(index):
        (link,) = Linker(encoder, index).link([{"name": "Northern Railway Musem"}])
        return [candidate.entity for candidate in link.candidates]

    index = Index.build([*fillers, best], encoder)
    index.add([far], encoder)
    assert len(index.catalogue.parts) == 2 and listed(index) == [best.id]
    index = Index.build([*fillers, best, far], encoder)
    assert listed(index) == [best.id]
    index.remove([best.id])
    assert listed(index)[0] == far.id
