import random

import numpy as np
import pytest
from support import Reference, sentence

from typevec import Mention
from typevec.export.cache import Graphs
from typevec.model.folder import Model


@pytest.fixture(scope="session")
def graphs(tiny_model):
    return Graphs(Model.load(tiny_model))


@pytest.fixture(scope="session")
def cases(tiny_checkpoint):
    """Mentions in texts of many lengths, some sharing one, and PyTorch's probabilities for them."""
    rng, reference = random.Random(0), Reference(tiny_checkpoint)
    texts = [sentence(rng, rng.randint(2, 45)) for _ in range(24)]
    mentions = [Mention(text, 0, text.index(" ")) for text in texts]
    mentions += [Mention(text, text.rindex(" ") + 1, len(text)) for text in texts[::2]]
    rng.shuffle(mentions)
    return mentions, np.array([reference.span(m.text, m.start, m.end) for m in mentions])
