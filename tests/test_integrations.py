import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import spacy
from spacy.tokens import DocBin
from support import EXAMPLES

from typevec import Entity, Index, Linker, Mention, TypeVectors
from typevec.errors import InputError

SHEET = {
    "firm": ["Jaguar", None, "Siemens AG"],
    "note": ["car maker", "none", "trains"],
    "amount": [1, 2, 3],
}
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, datasets.Dataset.from_dict]


@pytest.mark.parametrize("frame", FRAMES)
def test_a_table_comes_back_as_arrow(frame, encoder, index):
    links = Linker(encoder, index).link(
        frame(SHEET), columns={"name": "firm"}, context_columns=["note"]
    )
    assert links["entity"].to_pylist() == ["jaguar-cars", None, "siemens"]
    assert links.select(list(SHEET)).to_pydict() == SHEET
    vectors = encoder.embed(frame({"Text": ["In Paris", "Rome"], "start": [3, 0], "end": [8, 4]}))
    expected = encoder.embed([Mention("In Paris", 3, 8), Mention("Rome", 0, 4)])
    assert (TypeVectors.from_arrow(vectors).to_numpy() == expected.to_numpy()).all()
    assert list(Index.build(frame({"name": ["a"], "id": [7]}), encoder)) == [Entity("a", id="7")]
    with pytest.raises(InputError, match="row 1: end"):
        encoder.embed(frame({"text": ["a", "b"], "start": [0, 0], "end": [1, 5]}))


def test_a_filtered_dataset_is_read_as_filtered(encoder):
    dataset = datasets.Dataset.from_dict({"name": ["a", "b", "c"]}).select([2, 0])
    assert encoder.embed(dataset)["mention"].to_pylist() == ["c", "a"]


def pipeline(**config):
    nlp = spacy.blank("en")
    names = {
        "Jaguar": "ORG",
        "jaguar": "ANIMAL",
        "Lisbon": "GPE",
        "Bjorn Borg": "PERSON",
        "1975": "DATE",
    }
    nlp.add_pipe("entity_ruler").add_patterns(
        [{"label": v, "pattern": k} for k, v in names.items()]
    )
    nlp.add_pipe("typevec", config=config)
    return nlp


def test_the_spacy_component(tmp_path):
    nlp = pipeline(kb=str(EXAMPLES / "entities.jsonl"))
    texts = [
        "🎾 Bjorn Borg won in Lisbon in 1975.",
        "Nothing.",
        "Jaguar builds cars.",
        "The jaguar hunts deer.",
    ]
    docs = list(nlp.pipe(texts, batch_size=3))
    expected = [["borg", "", ""], [], ["jaguar-cars"], ["jaguar-cat"]]
    assert [[span.kb_id_ for span in doc.ents] for doc in docs] == expected
    assert docs[0].ents[1]._.types["city"] > 0.5 and docs[0].ents[2]._.types is None
    assert docs[3].ents[0]._.link_confidence == nlp(texts[3]).ents[0]._.link_confidence > 0.5
    stored = DocBin().from_bytes(DocBin(docs=docs, store_user_data=True).to_bytes())
    assert next(stored.get_docs(nlp.vocab)).ents[0].kb_id_ == "borg"
    nlp.to_disk(tmp_path)
    assert spacy.load(tmp_path)(texts[2]).ents[0].kb_id_ == "jaguar-cars"
    assert pipeline()(texts[0]).ents[1]._.types["city"] > 0.5


def test_a_pipeline_travels_to_another_process_and_another_folder(
    tmp_path, monkeypatch, tiny_model
):
    monkeypatch.chdir(tmp_path)
    Path("kb.csv").write_text("id,name\nlx,Lisbon\n")
    Path("rules.toml").write_text('[[rule]]\nmention = "Lisbon"\nset = { "type 7" = 1 }')
    shutil.copytree(tiny_model, "model")
    nlp = pipeline(kb="kb.csv", model="model", rules="rules.toml", min_confidence=0.0)
    nlp("Lisbon")
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)('Lisbon').ents[0].kb_id_)"
    other = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(nlp), cwd="/"
    )
    assert other.strip() == b"lx"
    Path("elsewhere").mkdir()
    nlp.to_disk("elsewhere/saved")
    shutil.rmtree("model")
    monkeypatch.chdir("elsewhere")
    (span,) = spacy.load(Path("saved").rename("moved"))("Lisbon").ents
    assert span.kb_id_ == "lx" and span._.types["type 7"] == 1
