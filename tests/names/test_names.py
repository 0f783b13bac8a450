import random
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import WORDS

from typevec.names.abbreviations import abbreviations
from typevec.names.characters import Characters
from typevec.names.columns import Names, cosines
from typevec.names.comparison import compare
from typevec.names.text import Text
from typevec.names.words import form_of, words_of
from typevec.support.arrays import ranks


def names(*texts):
    return Names([*map(form_of, texts)])


def are_one(first, second):
    both = names(first, second)
    return any(len({*both.keys(kind)}) == 1 for kind in ("letters", "stems"))


@pytest.mark.parametrize(
    "pair",
    [
        "U.S.|us",
        "Łódź|LODZ",
        "AT&amp;T|at and t",
        "O’Neil|oneil",
        "IL6|IL‑6",
        "ServiceNow|Service Now, Inc.",
        "TNF-α|TNF alpha",
        "type II diabetes|Type 2 Diabetes",
        "2nd Army|Second Army",
        "Crohn's diseases|Crohn disease",
        "GENERAL MOTORS CO.,LTD|General Motors",
        "pneu-\nmonia|pneumonia",
        "haemophilia|hemophilia",
        "Saint Louis|St. Louis",
        "C♯|c#",
    ],
)
def test_two_spellings_are_one_name(pair):
    assert are_one(*pair.split("|"))


@pytest.mark.parametrize(
    "pair",
    ["C|C++", "C#|C++", "!!!|?", "か|が", "1 12|11 2", "IL-6|IL-60", "Inc|Ltd", "The The|The"],
)
def test_two_names_differ(pair):
    assert not are_one(*pair.split("|"))


@pytest.mark.parametrize(
    ("first", "second", "signal"),
    [
        ("hypothyroidism", "hyperthyroidism", "opposed"),
        ("South Sudan", "Sudan", "mention's contrast left"),
        ("vitamin K", "vitamin D", "both letters left"),
        ("Apollo 11", "Apollo 13", "both numbers left"),
        ("Sony SR-TMB10", "Sony cooker SRTMB10", "code same"),
        ("Sony KDL46", "Sony KDL40", "code sibling"),
        ("Univ. of Leeds", "University of Leeds", "mention shortened"),
        ("NFL draft", "National Football League draft", "name shortened"),
        ("WHO", "World Health Organization", "initials"),
    ],
)
def test_what_is_left_over_is_named(first, second, signal):
    both = names(first, second)
    holders = np.ones(len(both.vocabulary))
    unlike, alike = compare(both, np.array([0, 0]), np.array([1, 0]), holders, 9)[signal]
    assert unlike > 0 and (signal == "code same" or alike == 0)


def test_cosines_are_those_of_a_plain_count():
    texts = ["john smith", "smith john", "banana", "a", "john banana"]
    counts = [Counter(f" {w} "[i : i + 3] for w in t.split() for i in range(len(w))) for t in texts]
    vectors = np.sqrt([[own[trigram] for trigram in sum(counts, Counter())] for own in counts])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    first, second = np.indices((5, 5)).reshape(2, -1)
    features = names(*texts).features
    trigrams, words = cosines(features, np.ones(len(features.ids), "f4"), first, second)
    assert trigrams == pytest.approx((vectors @ vectors.T).ravel(), abs=1e-4)
    assert words[:5] == pytest.approx([1, 1, 0, 0, 0.5], abs=1e-4)


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_any_name_has_the_same_keys_alone_and_among_others(texts):
    for kind in ("letters", "stems", "heads", "initials"):
        assert [*names(*texts).keys(kind)] == [names(text).keys(kind)[0] for text in texts]
    for piece in " ".join(texts).split():
        assert all(0 <= start < end <= len(piece) for _, start, end in words_of(piece))


def test_a_run_of_a_text_has_the_key_of_the_same_name():
    rng = random.Random(0)
    text = Text(
        Characters(" ".join(rng.choices([*WORDS[:80], "IL-6", "Zürich's", "1,000", "TNF-α"], k=60)))
    )
    first, end, keys = text.spans()
    found = names(
        *(text.content[a:b] for a, b in zip(text.starts[first], text.ends[end - 1], strict=True))
    )
    assert len(keys) > 500 and np.isin(found.keys("letters"), keys).all()


def test_abbreviations():
    text = "The World Health Organization (WHO) met in Geneva (Switzerland) on heat shock proteins (HSPs)."
    assert abbreviations(text) == {
        "WHO": "World Health Organization",
        "HSPs": "heat shock proteins",
    }


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-9, 9, width=32))))
def test_ranks_are_those_of_a_sort(pairs):
    group, merit = np.array(pairs).reshape(-1, 2).T
    expected = [
        sum(g == own and (m, -i) > (mine, -at) for i, (g, m) in enumerate(pairs))
        for at, (own, mine) in enumerate(pairs)
    ]
    assert ranks(group, merit).tolist() == expected


@given(st.text("aB1é-.,(&;α中 \n\xa0\u3000\u3001\U0001f600", max_size=30))
def test_a_texts_words_are_those_of_its_pieces(content):
    text = Text(Characters(content))
    expected = [
        (word, piece.start() + start, piece.start() + end)
        for piece in re.finditer(r"\S+", content)
        for word, start, end in words_of(piece[0])
    ]
    assert [
        *zip(
            text.vocabulary.words.strings.take(text.word).to_pylist(),
            text.starts,
            text.ends,
            strict=True,
        )
    ] == expected
