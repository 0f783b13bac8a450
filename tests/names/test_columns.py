"""What is computed for whole columns, beside the same for one word or name at a time."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st
from rapidfuzz.distance import Indel

from typevec.names.columns import Names, cosines
from typevec.names.keywords import keywords
from typevec.names.strings import hashes
from typevec.names.surroundings import longer_names
from typevec.names.vocabulary import Vocabulary, forms_of
from typevec.names.words import KINDS, PIECE_FORMS, Kind, common_words, form_of, stem_of, words_of

PARTS = (
    "the of Saint men s ies our isation ae oe ii 7 1,000 2nd IL-6 U.S. é 北 β (a) , ' 's &amp; - !"
)
TEXTS = st.lists(
    st.sampled_from([*PARTS.split(), "col", " ", " ", "\u00a0", "\n"]), max_size=8
).map("".join)


@given(st.lists(TEXTS | st.text(max_size=5), max_size=5))
def test_forms_are_those_of_each_name(names):
    assert forms_of(pa.array(["x", *names])[1:]).to_pylist() == [*map(form_of, names)]


@given(st.text("aB7[]`'(),.-é’&;s", min_size=1, max_size=6))
@example("[Bill]")
@example("Sa`dah")
def test_a_form_has_the_words_that_a_text_has(piece):
    assert PIECE_FORMS[piece].replace("-", " ").split() == [word.text for word in words_of(piece)]


@given(st.lists(TEXTS, min_size=1, max_size=5))
def test_a_vocabulary_has_each_words_stem_kind_and_rank(texts):
    words = [*{w.text: 0 for text in texts for piece in text.split() for w in words_of(piece)}]
    vocabulary, stems = Vocabulary(pa.array(words, pa.string())), [*map(stem_of, words)]
    assert vocabulary.stems.strings.to_pylist() == stems
    assert vocabulary.ranks.tolist() == [common_words().get(word, -1) for word in words]
    assert vocabulary.kinds.tolist() == [
        KINDS.get(word, 0) | KINDS.get(stem, 0) & Kind.CONTRAST | Kind.NUMBER * stem.endswith("|")
        for word, stem in zip(words, stems, strict=True)
    ]


@given(st.lists(st.text("abcé北", min_size=1, max_size=6), min_size=2, max_size=2, unique=True))
def test_letter_sets_never_overstate_how_far_apart_two_words_are(words):
    first, second = Vocabulary(pa.array(words)).letter_sets
    assert np.bitwise_count(first ^ second) <= Indel.distance(*words)


@given(st.lists(TEXTS, min_size=1, max_size=5))
def test_keys_are_the_hashes_of_the_texts(texts):
    names = Names([*map(form_of, texts)])
    for kind in ("letters", "stems", "unqualified", "heads", "initials"):
        assert names.keys(kind).tolist() == hashes(names.texts(kind)).tolist()


@given(TEXTS)
def test_keywords_are_those_of_the_form(text):
    form = " ".join(word.text for piece in text.split() for word in words_of(piece))
    assert keywords(pa.array([text])).tolist() == keywords(pa.array([form])).tolist()


def test_cosines_are_those_of_counted_trigrams_and_words():
    texts = ["banana band", "bandana band band"]
    features = Names(texts).features
    found = cosines(features, np.ones(len(features.ids), "f4"), np.array([0]), np.array([1]))
    trigrams = [
        Counter(f" {word} "[at : at + 3] for word in text.split() for at in range(len(word)))
        for text in texts
    ]
    for value, (a, b) in zip(
        found[:, 0], [trigrams, [Counter(t.split()) for t in texts]], strict=True
    ):
        assert value == round(
            sum(math.sqrt(a[k] * b[k]) for k in a) / math.sqrt(a.total() * b.total()), 5
        )


def test_longer_names_start_or_end_with_a_mention_of_the_same_document():
    names = Names(["borg", "bjorn borg", "borg warner inc", "warner", "bjorn"])
    name, document = np.array([0, 1, 2, 3, 1, 4, 0]), np.array([0, 0, 0, 0, 0, 1, 1])
    assert longer_names(names, name, document).T.tolist() == [[0, 4], [0, 2]]
