"""A text to try out a knowledge base with."""

import re

from typevec.review.entities import Entities, Json, shortened

_GAME = "Washington beat Dallas 31-20 in the final game of the NFL season."
_NAMES = 3


def sample(entities: Entities) -> Json:
    """A row with its mentions marked, so that it works whatever kind of names they are."""
    teams = entities.whole(entities.search("Dallas Cowboys", 1))
    best = entities.whole(entities.best_known(_NAMES))
    if not best or (teams and teams[0].name == "Dallas Cowboys"):
        return {"text": _GAME, "mentions": [{"start": 0, "end": 10}, {"start": 16, "end": 22}]}
    is_described = all(entity.description for entity in best)
    text, mentions = "" if is_described else "The report names ", []
    for left, entity in zip(range(len(best))[::-1], best, strict=True):
        mentions.append({"start": len(text), "end": len(text := text + entity.name)})
        if is_described:
            sentence = re.split(r"(?<=[a-z]{2}\.)\s|\n", entity.description)[0]
            text += f": {shortened(sentence, 120)}" + "\n" * bool(left)
        else:
            text += {0: ".", 1: " and "}.get(left, ", ")
    return {"text": text, "mentions": mentions}
