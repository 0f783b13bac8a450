import numpy as np
import pytest
from support import WORDS

from typevec import Entity, Mask
from typevec.runtime import choosing


@pytest.mark.parametrize("k", [1, 7, 128])
def test_chosen_types_are_those_of_a_stable_sort(k):
    logits = np.random.default_rng(k).normal(-3, 3, (20, 1999)).round(1).astype(np.float32)
    logits[3], logits[4, -1], hidden = 0, 50, np.zeros((20, 4), np.float32)
    expected = np.argsort(-logits, axis=1, kind="stable")[:, :k]
    chances = 1 / (1 + np.exp(-np.take_along_axis(logits, expected, 1).astype(float)))
    hidden[5, 1], logits[6] = np.inf, np.nan
    columns, probabilities = choosing.choose_types(logits, hidden, k)
    is_good = ~np.isin(np.arange(20), [5, 6])
    assert np.isnan(probabilities[~is_good]).all()
    assert (columns == expected)[is_good].all()
    np.testing.assert_allclose(probabilities[is_good], chances[is_good], atol=3e-7)


@pytest.mark.parametrize("step", [1, 3])
def test_vectors_are_the_graphs_own_to_the_bit(encoder, monkeypatch, step):
    encoder = encoder.with_mask(
        Mask(dict.fromkeys(encoder.types[::step], 1.0)) if step > 1 else None
    )
    entities = [Entity(word) for word in WORDS]
    monkeypatch.setattr(choosing, "is_worthwhile", lambda *_: True)
    found = encoder.embed(entities)
    monkeypatch.setattr(choosing, "is_worthwhile", lambda *_: False)
    expected = encoder.embed(entities)
    assert (found.type_ids == expected.type_ids).all()
    assert (found.probabilities == expected.probabilities).all()
