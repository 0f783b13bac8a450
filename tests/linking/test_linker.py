import itertools
import math

import numpy as np
import pytest
from support import EXAMPLES, cosines, read_jsonl

from typevec import Candidate, Entity, Index, Linker, Mention
from typevec.errors import InputError

GAME = "Washington beat Dallas 31-20 in the final game of the NFL season."
DISEASES = [
    Entity("myotonic dystrophy", id="dm1", aliases=["dystrophia myotonica", "Steinert disease"]),
    Entity("diabetes mellitus", id="diabetes", aliases=["DM", "diabetes"]),
    Entity("haemophilia A", id="a", aliases=["factor VIII deficiency"]),
    Entity("haemophilia B", id="b", aliases=["factor IX deficiency"]),
    Entity("breast cancer", id="breast", aliases=["breast carcinoma", "mammary tumour"]),
    Entity("cancer", id="cancer", aliases=["tumour"]),
]


def find(text, words, **options):
    start = text.rindex(words)
    return Mention(text, start, start + len(words), **options)


@pytest.fixture(scope="module")
def linker(encoder, index):
    return Linker(encoder, index)


def test_the_example(linker):
    rows = read_jsonl(EXAMPLES / "mentions.jsonl")
    assert [link.entity for link in linker.link(rows)] == [
        m["gold"] for r in rows for m in r["mentions"]
    ]


@pytest.mark.parametrize(
    ("name", "entity"),
    [
        ("ZURICH INSURANCE GROUP", "zurich-insurance"),
        ("bjorn borg", "borg"),
        ("Borg, Björn", "borg"),
        ("Siemens AG", "siemens"),
        ("World Helth Organization", "who"),
        ("Dallas Cowboy", "cowboys"),
        ("quicksilver", "mercury-element"),
        ("Hartwell Joinery", None),
        ("ᚠᚢᚦᚨ", None),
    ],
)
def test_names(linker, name, entity):
    assert linker.link([{"name": name}])[0].entity == entity


def test_a_short_form_follows_the_longer_mention(encoder):
    people = [Entity(f"{name} Okafor", "A Nigerian writer.") for name in ("Ada", "Ngozi", "Chidi")]
    linker = Linker(encoder, Index.build(people, encoder))
    for person in people:
        text = f"{person.name} wrote a novel. Later Okafor taught."
        links = linker.link([find(text, person.name), find(text, "Okafor")])
        assert [link.entity for link in links] == [person.id] * 2


def test_a_catalogue_of_synonyms(encoder):
    linker = Linker(encoder, Index.build(DISEASES, encoder))
    mentions = [
        find("Myotonic dystrophy (DM) is inherited. DM is rare.", "DM"),
        find("She has DM and takes insulin.", "DM"),
        find("A boy with hemophilia B was treated.", "hemophilia B"),
        find("Breast cancers were removed.", "Breast cancers"),
    ]
    assert [link.entity for link in linker.link(mentions)] == ["dm1", "diabetes", "b", "breast"]
    assert [link.mention for link in linker.link(["Her breast cancer was a large tumour."])] == [
        "breast cancer",
        "tumour",
    ]


def test_a_lone_candidate_does_not_win_by_default(encoder, linker):
    snake = Entity("Cobra", "A venomous snake of Asia.")
    (given,) = Linker(encoder).link([Mention(GAME, 0, 10, candidates=[snake])])
    assert given.entity is None and given.confidence == pytest.approx(
        1 - given.candidates[0].confidence, abs=1e-5
    )
    (found,) = linker.link([find("They sailed to Lisbon.", "Lisbon")])
    assert found.entity is None and found.candidates


def test_min_confidence_replaces_the_decision(linker):
    mentions = [find("They sailed to Lisbon.", "Lisbon"), Mention(GAME, 0, 10)]
    assert all(link.entity for link in linker.link(mentions, min_confidence=0))
    assert not any(link.entity for link in linker.link(mentions, min_confidence=1))


def test_an_unreadable_name_is_never_linked_on_types(encoder):
    linker = Linker(encoder, Index.build([Entity("ᚠᚢᚦ"), Entity("Paris")], encoder))
    for options in ({}, {"min_confidence": 0}, {"cosine_only": True}):
        links = linker.link([{"name": "ᛗᛚᛜ"}, {"name": "ᚠᚢᚦ"}], **options)
        assert [link.entity for link in links] == [None, "ᚠᚢᚦ"]


def test_cosine_only_is_the_papers_method(encoder, entities, index):
    mention = Mention(GAME, 0, 10)
    expected = cosines(encoder.embed([mention]).to_numpy(), encoder.embed(entities).to_numpy())[0]
    for linker, candidates in (
        (Linker(encoder), entities),
        (Linker(encoder, index), [e.id for e in entities]),
    ):
        (link,) = linker.link(
            [Mention(GAME, 0, 10, candidates=candidates)], cosine_only=True, top=99
        )
        assert [c.entity for c in link.candidates] == [
            entities[at].id for at in np.argsort(-expected)
        ]
        assert [c.cosine for c in link.candidates] == pytest.approx(-np.sort(-expected), abs=1e-5)
        assert (link.entity, link.confidence) == ("commanders", None)
    assert (
        Linker(encoder).link([Mention(GAME, 0, 10, candidates=[])], cosine_only=True)[0].entity
        is None
    )


@pytest.mark.parametrize("cosine_only", [False, True])
def test_ties_do_not_depend_on_order(encoder, cosine_only):
    twins = [Entity("Washington", "A football team.", id=name) for name in "bca"]
    mentions = [
        Mention(GAME, 0, 10, id="m", candidates=order) for order in itertools.permutations(twins)
    ]
    links = Linker(encoder).link(mentions, cosine_only=cosine_only)
    assert all(link == links[0] for link in links) and links[0].entity == "a"


def test_priors_count_and_their_scale_does_not(encoder):
    first, second = (Entity("Washington", "A football team.", id=name) for name in "ab")
    small, large = (
        Linker(encoder).link(
            [Mention(GAME, 0, 10, candidates=[Candidate(first, s), Candidate(second, 9 * s)])]
        )[0]
        for s in (0.01, 1e6)
    )
    assert small.entity == "b" and small.confidence == pytest.approx(large.confidence)


def test_an_explanation_adds_up(linker, encoder, index):
    mention = Mention(GAME, 0, 10)
    (link,) = linker.link([mention], explain=True, top=99)
    nil = 1 - sum(candidate.confidence for candidate in link.candidates)
    for candidate in link.candidates[:3]:
        own, other = encoder.embed([mention, index[candidate.entity]]).to_numpy()
        terms = own * other / np.linalg.norm(own) / np.linalg.norm(other)
        shared = candidate.shared_types
        assert shared == pytest.approx(
            {encoder.types[t]: terms[t] for t in np.argsort(-terms)[:10]}, abs=1e-5
        )
        assert list(shared.values()) == sorted(shared.values(), reverse=True)
        assert sum(shared.values()) + candidate.other_types == pytest.approx(
            candidate.cosine, abs=1e-9
        )
        assert sum(candidate.signals.values()) == pytest.approx(
            math.log(candidate.confidence / nil), abs=1e-2
        )


def test_a_type_hint_chooses_among_namesakes(linker, index, encoder):
    for hint, entity in [("company", "amazon-company"), ("rivers", "amazon-river")]:
        assert linker.link([{"name": "Amazon"}], type=hint)[0].entity == entity
        assert index.search(encoder.embed([Entity("Amazon")]), 1, prefer=hint)[0][0, 0] == entity
    with pytest.raises(InputError, match="no type 'compny'.*'company'"):
        linker.link([{"name": "Amazon"}], type="compny")


def test_a_plain_document(encoder, entities):
    common = [
        Entity("It", "A novel."),
        Entity("Will", "A legal document."),
        Entity("WHO", "An agency."),
    ]
    linker = Linker(encoder, Index.build([*entities, *common], encoder))
    text = (
        "It is said the Dallas Cowboys will visit Zürich's lake. Who told Spain? Seattle, Brazil."
    )
    links = linker.link([text, "nothing here"])
    assert [text[link.start : link.end] for link in links] == [
        "Dallas Cowboys",
        "Zürich",
        "Spain",
        "Seattle",
        "Brazil",
    ]


def test_a_link_does_not_depend_on_other_documents(linker):
    rows = read_jsonl(EXAMPLES / "mentions.jsonl")
    assert linker.link(rows) == [link for row in rows for link in linker.link([row])]


def test_what_cannot_be_linked_says_why(encoder, linker):
    with pytest.raises(InputError, match="needs a knowledge base"):
        Linker(encoder).link([Mention(GAME, 0, 10)])
    with pytest.raises(InputError, match="'nobody' is not in the knowledge base"):
        linker.link([Mention(GAME, 0, 10, candidates=["nobody"])])
    assert linker.link([]) == []
