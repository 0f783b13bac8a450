"""Changes to a training item that make a model lean on the context, and cope with rough text."""

import random

from typevec.records import Entity, Item, Mention

_STAND_INS = ("it", "this", "they", "one")


def roughen(item: Item, rng: random.Random) -> Item:
    """One of: a surname alone, the name hidden, a headline's worth of context, or lower case."""
    if isinstance(item, Entity):
        return Entity(item.name)
    before, words, after = item.text[: item.start], item.words, item.text[item.end :]
    change = rng.randrange(4)
    if change == 0 and words.split()[-1].istitle():
        words = words.split()[-1]
    elif change == 1 and len(item.text) > 2 * len(words):
        words = rng.choice(_STAND_INS)
    elif change == 2:
        before = " ".join([*before[-200:].split()[-rng.randint(1, 7) :], ""])
        after = " ".join(["", *after[:200].split()[: rng.randint(1, 7)]])
    else:
        before, words, after = before.lower(), words.lower(), after.lower()
    return Mention(before + words + after, len(before), len(before) + len(words))
