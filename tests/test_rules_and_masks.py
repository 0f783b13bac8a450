import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cosines, dense, mention_rows

from typevec import Entity, Linker, Mask, Mention, Rules
from typevec.errors import InputError
from typevec.model.rules import Rule

MENTIONS = [Mention(**row) for row in mention_rows(20)]
FED_CUP = """
[[rule]]
name = "Fed Cup"
context = ["fed cup"]
mention = "spain"
set = { "women's" = 1, tennis = 1, teams = 1, national = 1, football = 0 }
"""


def test_a_mask_cuts_the_head_before_the_top_k(tiny):
    weights = np.random.default_rng(0).random(200) * (np.arange(200) % 4 == 1)
    masked = tiny.with_mask(Mask(dict(zip(tiny.types, weights, strict=True))))
    kept = dense(tiny, MENTIONS) * (weights > 0)
    assert np.allclose(dense(masked, MENTIONS), kept, atol=1e-6)
    cut = np.where(kept >= np.sort(kept)[:, [-16]], kept, 0)
    assert np.allclose(masked.embed(MENTIONS).to_numpy(), cut, atol=1e-6)
    expected = cosines(cut, cut, weights)[0, 1]
    assert masked.cosines([MENTIONS[:2]])[0] == pytest.approx(expected, abs=1e-5)
    assert masked.corefer(*MENTIONS[:2], expected - 0.01) and not masked.corefer(
        *MENTIONS[:2], expected + 0.01
    )


def test_mask_files(tmp_path, tiny):
    mask, path = Mask({'"quoted" type': 0.25, "1984": 1, "dropped": 0}), tmp_path / "mask.tsv"
    mask.save(path)
    assert Mask.load(path) == mask == Mask({"1984": 1.0, '"quoted" type': 0.25})
    path.write_text("\ufeffMy mask\n\nWeight; Type\n0,5; city\n\n")
    assert Mask.load(path) == Mask({"city": 0.5})
    for content, cause in [
        ("a\t2", r"row 2: .*\[0, 1\]"),
        ("a\t1\na\t1", "row 3: .*twice"),
        ("a\t0", "no type"),
    ]:
        path.write_text(f"type\tweight\n{content}\n")
        with pytest.raises(InputError, match=cause):
            Mask.load(path)
    with pytest.raises(InputError, match="no type 'typ 1'; near names: 'type 1'"):
        tiny.with_mask(Mask({"typ 1": 1}))


def test_rules_apply_after_the_top_k_in_order_and_to_mentions_only(tiny):
    items = [
        Mention("the Fed  CUP final", 0, 3),
        Mention("the fed cupboard", 0, 3),
        Entity("the", "fed cup"),
    ]
    expected = tiny.embed(items).to_numpy()
    inside, outside = expected[0].argmax(), expected[0].argmin()
    settings = [{inside: 0, outside: 1}, {outside: 0.5}]
    rules = [Rule("r", {tiny.types[t]: v for t, v in own.items()}, ["fed cup"]) for own in settings]
    expected[0, [inside, outside]] = 0, 0.5
    ruled = tiny.with_rules(Rules(rules))
    vectors = ruled.embed(items)
    assert (vectors.to_numpy() == expected).all() and (
        vectors.to_scipy().toarray() == expected
    ).all()
    assert (np.diff(vectors.probabilities) <= 0).all()
    assert dense(ruled, items)[0, [inside, outside]].tolist() == [0, 0.5]


@given(st.integers(0, 10_000))
def test_rules_fire_as_a_plain_search_would(seed):
    rng = random.Random(seed)

    def phrase(most):
        return " ".join(rng.choices(["a", "B", "ab", "c"], k=rng.randint(1, most)))

    rules = [
        Rule("r", {"t": 1}, [phrase(2) for _ in range(rng.randint(1, 2))], rng.choice([None, "A"]))
        for _ in range(9)
    ]
    text = phrase(9)
    mention = Mention(text, 0, len(text.split()[0]))
    expected = [
        at
        for at, rule in enumerate(rules)
        if all(re.search(rf"\b{p}\b", text, re.I) for p in rule.context)
        and (not rule.mention or mention.words == "a")
    ]
    assert Rules(rules).fired([mention]) == [expected]


def test_a_rule_corrects_a_link_and_is_named(encoder, index):
    mention = Mention("Spain will host the Fed Cup.", 0, 5)
    (before,) = Linker(encoder, index).link([mention])
    (after,) = Linker(encoder.with_rules(Rules.parse(FED_CUP)), index).link([mention], explain=True)
    scores = [
        {c.entity: c.cosine for c in link.candidates}["spain-fed-cup"] for link in (before, after)
    ]
    assert after.rules == ["Fed Cup"] and scores[1] > scores[0] + 0.05


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[[rule]\n", "broken TOML"),
        ("[rule]\nmention = 'a'", r"\[\[rule\]\]"),
        ("[[rule]]\nset = {city = 1}", "rule 1: it needs a `context`"),
        ("[[rule]]\nmention = 'a'\nset = {city = 2}", r"\[0, 1\]"),
        ("[[rule]]\nmentoin = 'a'\nset = {city = 1}", "'mentoin' is not"),
        (
            "[[rule]]\nmention = 'a'\nset = {tenis = 1}",
            "rule 1: .*no type 'tenis'; near names: 'tennis'",
        ),
    ],
)
def test_bad_rules(toml, cause, encoder):
    with pytest.raises(InputError, match=cause):
        encoder.with_rules(Rules.parse(toml))
