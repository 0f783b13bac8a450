import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PROSE, make_tokenizer, sentence
from tokenizers import normalizers

from typevec import Entity, Mention
from typevec.errors import InputError
from typevec.model.folder import Spec
from typevec.runtime import batches
from typevec.runtime.gpu import tokenising
from typevec.runtime.gpu.tokenising import SharedSequencer
from typevec.runtime.sequences import Sequencer
from typevec.runtime.tokens import TextTokenizer

BERT = make_tokenizer("bert")
SPAN = Sequencer(Spec("span", "span", 128, None), TextTokenizer(BERT.to_str()))


def pair_model(max_tokens):
    return Sequencer(Spec("pair", "cls", max_tokens, None), SPAN.tokenizer)


def read(sequencer, item):
    """The tokens of an item's sequence, and those that are pooled."""
    sequences = sequencer([item])
    tokens = [*map(BERT.id_to_token, sequences.tokens)]
    _, first, end = sequences.pools[0]
    return tokens, tokens[first:end]


def find(text, words, **options):
    return Mention(text, text.index(words), text.index(words) + len(words), **options)


@pytest.mark.parametrize(
    ("text", "words", "pooled"),
    [
        ("🎾🎾 Björn Borg won", "Borg", ["borg"]),
        ("one\r\ntwo\r\nZürich", "Zürich", ["zurich"]),
        ("Zu\u0308rich and Cafe\u0301 Paris", "Paris", ["paris"]),
        ("go Borg🎾 go", "Borg", ["borg"]),
        ("🇫🇷Paris❤️is", "Paris", ["paris"]),
        ("👩🏽‍🚀London™", "London", ["london"]),
        ("in Washington today", "shing", ["washington"]),
        ("a [SEP] b", "[SEP]", ["[", "sep", "]"]),
        ("a \ufffd b", "\ufffd", ["[UNK]"]),
    ],
)
def test_what_is_pooled(text, words, pooled):
    assert read(SPAN, find(text, words))[1] == pooled


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        (1, 1, "empty"),
        (3, 2, "empty"),
        (-1, 2, "negative"),
        (0, 9, "past"),
        (2, 4, "blank"),
        (0.5, 2, "whole"),
    ],
)
def test_bad_spans(start, end, cause):
    with pytest.raises(InputError, match=cause):
        Mention("ab \u200bcd", start, end)


def test_half_a_surrogate_pair_is_named():
    with pytest.raises(InputError, match="surrogate"):
        SPAN([Mention("Paris \ud83d", 0, 5)])


@given(st.integers(1, 700), st.data())
def test_long_overlaps_lie_on_the_grid_of_the_first_release(size, data):
    words = [str(number % 300) for number in range(size)]  # one token each
    at = data.draw(st.integers(0, size - 1))
    start = len(" ".join([*words[:at], ""]))
    sequencer = Sequencer(Spec("span", "span", 128, None, "long"), SPAN.tokenizer)
    tokens, pooled = read(sequencer, Mention(" ".join(words), start, start + len(words[at])))
    left = max(0, min(78 * ((at - 24) // 78), size - 126))
    assert (tokens, pooled) == (["[CLS]", *words[left : left + 126], "[SEP]"], [words[at]])


@given(st.integers(1, 3000))
def test_windows_are_few_and_even_and_give_every_token_its_context(size):
    token = np.arange(size)
    left, right = SPAN.windows(token, np.full(size, size))
    assert (left <= np.maximum(token - 10, 0)).all() and (
        right > np.minimum(token + 10, size - 1)
    ).all()
    lengths = [end - start for start, end in {*zip(left, right, strict=True)}]
    fewest = next(count for count in range(1, 99) if count * 126 - (count - 1) * 20 >= size)
    assert len(lengths) == fewest and max(lengths) <= min(126, min(lengths) + 1)
    assert sum(lengths) == size + (fewest - 1) * 20


def test_a_long_mention_is_kept_whole():
    text = "a " * 100 + "b " * 60 + "c " * 300
    assert read(SPAN, Mention(text, 200, 319))[1] == ["b"] * 60


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_a_text_in_pieces_has_the_tokens_of_the_whole(family):
    tokenizer, text = make_tokenizer(family), PROSE.replace("😍", "").replace(". ", ".  ") * 3
    (tokens,) = TextTokenizer(tokenizer.to_str()).locate([text])
    whole = tokenizer.encode(text, add_special_tokens=False)
    assert tokens.ids == whole.ids
    assert list(tokens.ends) == [end for _, end in whole.offsets]


def test_a_pair_has_ten_words_and_a_hundred_each_side():
    text = "left " * 300 + "name " * 12 + "right " * 300
    tokens, _ = read(pair_model(512), Mention(text, 1500, 1559))
    context = ["left"] * 100 + ["name"] * 12 + ["right"] * 100
    assert tokens == ["[CLS]", *["name"] * 10, "[SEP]", *context, "[SEP]"]


def test_a_pair_never_loses_its_mention():
    tokens, _ = read(pair_model(16), find("left " * 300 + "Paris " + "right " * 300, "Paris"))
    assert tokens[3:-1] == ["left"] * 5 + ["paris"] + ["right"] * 6


def test_a_title_and_the_first_sentence_go_before_the_context():
    text = "First news. " + "word " * 200 + "Paris"
    tokens, _ = read(pair_model(512), find(text, "Paris", document_title="Travel"))
    assert tokens[3:-1] == ["travel", "first", "news", ".", *["word"] * 100, "paris"]
    short, _ = read(pair_model(512), find("See Paris.", "Paris", document_title="Travel"))
    assert short[3:-1] == ["travel", "see", "paris", "."]


def test_an_entity_is_cut_as_in_training():
    tokens, pooled = read(SPAN, Entity("name " * 30, "text " * 100))
    assert tokens == ["[CLS]", *pooled, "[SEP]", *["text"] * 72, "[SEP]"]
    assert pooled == ["name"] * 20


def test_repeats_are_computed_once():
    text = "Paris and Rome"
    sequences = SPAN([find(text, "Paris"), find(text, "Rome"), find(text, "Paris", id="x")])
    assert len(sequences.bounds) == 2 and len(sequences.pools) == 2
    assert sequences.vector_of_item.tolist() == [0, 1, 0]


@given(
    st.integers(0, 1000),
    st.integers(16, 600),
    st.integers(1, 30),
    st.sampled_from(["exact", "few"]),
)
def test_batches_hold_each_vector_once_within_their_budget(seed, tokens, most, shapes):
    rng = random.Random(seed)
    texts = [sentence(rng, rng.randint(2, 90)) for _ in range(12)]
    sequences = SPAN([find(text, rng.choice(text.split())) for text in rng.choices(texts, k=50)])
    policy = batches.BatchPolicy(tokens, most, 128, shapes)
    plan = batches.plan(sequences, policy)
    assert sorted(np.concatenate(plan)) == list(range(len(sequences.pools)))
    for vectors in plan:
        feed = batches.feed(sequences, vectors, policy)
        ids = feed["input_ids"]
        assert len(vectors) <= most and (ids.size <= tokens or len(ids) == 1)
        for (row, first, end), (a, b) in zip(sequences.pools[vectors], feed["spans"], strict=True):
            own = sequences.tokens[sequences.bounds[row] :][first:end]
            assert ids.ravel()[feed["pooled_tokens"][a:b]].tolist() == own.tolist()


@given(st.text(st.characters(max_codepoint=127), max_size=60), st.booleans())
def test_ascii_text_gets_the_librarys_own_tokens(text, lowercase):
    library = make_tokenizer("bert")
    library.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    ours = TextTokenizer(library.to_str())
    library.encode_special_tokens = True
    library.no_padding()
    texts = [text, f"The Café {text}", f"New\tYork{text}[SEP]"]
    for found, own in zip(ours.locate(texts), texts, strict=True):
        expected = library.encode(own, add_special_tokens=False)
        assert found.ids == expected.ids
        assert list(zip(found.starts, found.ends, strict=True)) == expected.offsets


@pytest.mark.parametrize("sequencer", [SPAN, pair_model(64)])
def test_several_processes_read_each_item_as_one_does(sequencer, monkeypatch):
    monkeypatch.setattr(tokenising, "_FEWEST_ITEMS", 10)
    rng = random.Random(0)
    texts = [sentence(rng, rng.randint(2, 200)) for _ in range(30)]
    items = [find(text, word) for text in texts for word in rng.choices(text.split(), k=3)]
    items += [Entity("Rome", text) for text in texts] + [items[0]] * 40
    items += [Mention(texts[0], 0, 2, document_title="A title")]

    def readings(sequences):
        return [
            (
                sequences.tokens[slice(*sequences.bounds[row : row + 2])].tolist(),
                sequences.second_segment[row],
                *span,
            )
            for row, *span in sequences.pools[sequences.vector_of_item]
        ]

    shared = SharedSequencer(sequencer, 2)
    assert readings(shared(items)) == readings(sequencer(items)) and "_pool" in vars(shared)
    with pytest.raises(InputError, match="half of a surrogate pair"):
        shared([*items, Entity("a\ud800")])


def test_the_processes_do_not_run_the_users_script_again(tmp_path):
    (tmp_path / "script.py").write_text("""
from typevec import Entity
from typevec.export.cache import Graphs
from typevec.export.sources import load_model
from typevec.runtime.gpu.tokenising import SharedSequencer
print("started", flush=True)
shared = SharedSequencer(Graphs(load_model(None)).sequencer, 2)
print(len(shared([Entity(str(n)) for n in range(9000)]).pools), "_pool" in vars(shared))
""")
    output = subprocess.check_output(
        [sys.executable, tmp_path / "script.py"], text=True, stderr=subprocess.STDOUT
    )
    assert output == "started\n9000 True\n"
