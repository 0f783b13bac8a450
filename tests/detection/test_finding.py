import random
import re

import numpy as np
import pytest
import torch
from support import EXAMPLES, PROSE, WORDS, dense, read_csv, read_jsonl

from typevec import Encoder, Entity, Index, Linker, Mask, Mention, TypevecError
from typevec.detection.language import is_foreign
from typevec.detection.spans import _best, _repeats
from typevec.model.tagger import FILE, Tagger
from typevec.runtime.reading import Layout
from typevec.training.tagging import Marked, TaggerNetwork, fit_tagger, read_steps

NEWS = "Angela Merkel met the Winnipeg Police Service on Monday. Later, Merkel flew to Zorbania."
GERMAN = "Die Kanzlerin reiste gestern nach Zürich und danach weiter nach Neu Dallas, wie ein Sprecher mitteilte."


def words(mentions):
    return [own.words for own in mentions]


def test_names_are_found_with_no_knowledge_base(encoder):
    found = encoder.find(["", "nothing to see here", NEWS])
    assert words(found) == ["Angela Merkel", "Winnipeg Police Service", "Merkel", "Zorbania"]
    assert {own.id for own in found} == {"2"} and (encoder.model.folder / FILE).stat().st_size < 2e6


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_one_pass_gives_the_vectors_of_marked_mentions(precision):
    encoder, texts = Encoder.load(device="cpu", precision=precision), [PROSE[:4000], NEWS]
    mentions = encoder.find(texts)
    assert len(mentions) > 20
    np.testing.assert_allclose(dense(encoder, texts), dense(encoder, mentions), atol=1e-5)


def test_the_graph_tags_as_pytorch_does():
    encoder = Encoder.load(device="cpu", precision="fp32")
    tagger, engine = encoder.mentions.graphs.tagger, encoder.engines[0]
    layout = Layout(engine.sequencer, [NEWS, "In Paris."])
    _, logits = engine.tagged(layout, engine.tag(layout))
    (step,) = read_steps(encoder.model, [Marked(NEWS, []), Marked("In Paris.", [])])
    network, looks = TaggerNetwork(step.states.shape[2]).eval(), step.looks[0].long()
    network.load_state_dict({name: torch.tensor(own) for name, own in tagger.weights.items()})
    with torch.no_grad():
        expected = network(step.states.float(), looks.clamp(0), is_real := looks[..., 0] >= 0)
    np.testing.assert_allclose(logits, expected[is_real], atol=0.3)  # its states are in bfloat16


def test_a_masked_model_and_one_without_a_tagger_find_the_same(encoder, tiny):
    masked = encoder.with_mask(Mask({"person": 1, "place": 1}))
    for other in (masked, tiny):
        mentions = other.find([NEWS])
        assert mentions == encoder.find([NEWS])
        np.testing.assert_allclose(dense(other, [NEWS]), dense(other, mentions), atol=1e-5)


def test_a_tagger_is_trained_stored_and_checked(tiny_model, tmp_path):
    import shutil

    from support import zero_the_middle

    rng, texts = random.Random(0), []
    for _ in range(600):
        before, name, after = (
            " ".join(rng.choices(WORDS, k=k)).lower() for k in (3, rng.randint(1, 2), 3)
        )
        texts.append(
            Marked(f"{before} {name.upper()} {after}.", [(len(before) + 1, len(before + name) + 1)])
        )
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    model = Encoder.load(folder, precision="fp32").model
    fit_tagger(model, list(read_steps(model, texts[50:])), 25).save(folder)
    found = Encoder.load(folder, precision="fp32").find(own.text for own in texts[:50])
    right = {(str(at), *own.names[0]) for at, own in enumerate(texts)}
    assert sum((own.id, own.start, own.end) in right for own in found) >= 35
    zero_the_middle(folder / FILE)
    with pytest.raises(TypevecError, match="tagger"):
        Tagger.load(model)


def test_a_name_is_repeated_only_by_its_own_spelling_in_its_own_text(encoder):
    rng, words = random.Random(0), ["Ian", "Jan", "Han", "jan", "Jan Ian"]
    texts = [" ".join(rng.choices(words, k=2)) for _ in range(200)]
    layout = Layout(encoder.engines[0].sequencer, texts)
    found = [*re.finditer(r"Jan Ian|\w+", layout.characters.content)]
    spans = np.array([own.span() for own in found])
    text, chosen = layout.text_at(spans[:, 0]), np.arange(0, len(found), 2)
    expected = [
        any(
            other != at
            and text[other] == text[at]
            and not found[other][0].islower()
            and own[0] in (found[other][0], found[other][0].split()[-1])
            for other in chosen
        )
        for at, own in enumerate(found)
    ]
    assert any(expected) and _repeats(layout, spans, chosen).tolist() == expected


def test_the_spans_that_add_up_best_are_taken():
    rng = np.random.default_rng(0)
    for _ in range(50):
        starts, scores = rng.integers(0, 12, 8), rng.normal(1, 2, 8).round(2)
        ends = starts + rng.integers(1, 5, 8)
        subsets = ([at for at in range(8) if bits >> at & 1] for bits in range(256))
        apart = (
            s
            for s in subsets
            if all(ends[a] <= starts[b] or ends[b] <= starts[a] for a in s for b in s if a < b)
        )
        assert scores[_best(starts, ends, scores)].sum() == pytest.approx(
            max(scores[s].sum() for s in apart)
        )


def test_plain_text_is_linked_as_a_reader_would(encoder):
    names = {
        "Meteorology": "The science of weather.",
        "Police": "A body that enforces the law.",
        "Service (economics)": "Work that is done for a customer.",
        "Winnipeg": "A city in Canada.",
        "Angela Merkel": "A German politician who was chancellor.",
        "Washington, D.C.": "The capital city of the United States.",
        "Washington (state)": "A state of the United States.",
        "Yahoo! Japan": "A Japanese web portal.",
        "Japan": "A country in East Asia.",
        "St. Louis Blues": "An ice hockey team.",
        "St. Louis": "A city in Missouri.",
    }
    entities = [Entity(*own) for own in names.items()]
    entities += [Entity("Freddie Mercury", "A British singer.", aliases={"Mercury": 9})]
    linker = Linker(encoder, Index.build(entities, encoder))
    expected = {
        "The Bureau of Meteorology warned the Winnipeg Police Service.": {
            "Bureau of Meteorology": None,
            "Winnipeg Police Service": None,
        },
        "Angela Merkel spoke on Monday. Merkel left early.": dict.fromkeys(
            ["Angela Merkel", "Merkel"], "Angela Merkel"
        ),
        "She lives in Washington, D.C. now.": {"Washington, D.C.": "Washington, D.C."},
        "He joined Yahoo! Japan last year.": {"Yahoo! Japan": "Yahoo! Japan"},
        "They lost to the St. Louis\nBlues at home.": {"St. Louis\nBlues": "St. Louis Blues"},
        "The mercury in the thermometer rose.": {},
    }
    for text, links in expected.items():
        assert {own.mention: own.entity for own in linker.link([text])} == links


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        (GERMAN, True),
        ("El presidente viajó a Nueva York para hablar con los ministros de la región.", True),
        ("Le président a rencontré les ministres à Lyon pour parler de la grève.", True),
        ("他昨天到了北京。", True),
        ("Президент встретился с министрами.", True),
        (NEWS, False),
        (
            "Patients with hepatosplenomegaly, brachydactyly and thrombocytopenia were genotyped.",
            False,
        ),
        ("omg lol gonna watch Kick-Ass with u tonite", False),
        ("Zürich, São Paulo and 東京", False),
    ],
)
def test_other_languages_are_told_from_english(text, foreign):
    assert is_foreign(text) == foreign


def test_foreign_text_is_linked_by_lookup_alone_and_told_once(cli, kb, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(GERMAN)
    said = cli("link", "*.txt", "--kb", kb)
    assert [(own["id"], own["mention"]) for own in read_jsonl(said.stdout)] == [
        ("a.txt", "Zürich"),
        ("b.txt", "Zürich"),
    ]
    assert said.stderr.count("does not read as English") == 1


def test_a_corpus_is_typed_and_counted(cli, kb, tmp_path):
    (tmp_path / "corpus/old").mkdir(parents=True)
    (tmp_path / "corpus/old/a.txt").write_text(
        "Björn Borg flew to Brazil. Borg liked Brazil, and Zorbania too."
    )
    (tmp_path / "corpus/b.txt").write_text("Siemens left Brazil.")
    typed = read_jsonl(cli("embed", "corpus").stdout)
    assert [own["id"] for own in typed] == ["b.txt"] * 2 + ["old/a.txt"] * 5 and "person" in typed[
        2
    ]["types"]
    cli("link", "corpus", "--kb", kb, "--by-document", "-o", "out.csv")
    assert [(row["file"], row["entity_name"], row["count"]) for row in read_csv("out.csv")] == [
        ("b.txt", "Siemens", "1"),
        ("b.txt", "Brazil", "1"),
        ("old/a.txt", "Björn Borg", "2"),
        ("old/a.txt", "Brazil", "2"),
    ]
    assert [own["mention"] for own in read_jsonl(cli("types", "Siemens left Brazil.").stdout)] == [
        "Siemens",
        "Brazil",
    ]
    assert read_jsonl(cli("types", "electric guitar").stdout)[0]["mention"] == "electric guitar"


def test_a_long_document_keeps_its_offsets_and_counts(encoder, index):
    text = "The firm Siemens has a plant in Brazil, which is new.\n\n" * 1300
    linker = Linker(encoder, index)
    assert [(own.entity, own.count) for own in linker.link([text], by_document=True)] == [
        ("siemens", 1300),
        ("brazil", 1300),
    ]
    assert [own.start for own in encoder.find([text])][::2] == [*range(9, len(text), 55)]


def test_a_document_does_not_depend_on_its_neighbours(encoder, index):
    rng, linker = random.Random(0), Linker(encoder, index)
    texts = [row["text"] for row in read_jsonl(EXAMPLES / "mentions.jsonl")] + [
        NEWS,
        NEWS,
        GERMAN,
        "\u200b",
    ]
    texts += ["".join(rng.choices("aB .,(\n東é😀-", k=30)) for _ in range(20)]
    rows = [{"id": "d", "text": text} for text in texts] + [Mention("Paris", 0, 5, id="d")]
    assert linker.link(rows) == [own for row in rows for own in linker.link([row])]


def test_common_words_are_terms_in_a_catalogue_of_them(encoder):
    index = Index.build(map(Entity, ["Fever", "Headache", "Seizure", "Dyspnea"]), encoder)
    found = Linker(encoder, index).link(["She had a headache, and then one seizure."])
    assert [own.entity for own in found] == ["Headache", "Seizure"]
