"""Wikipedia's links, made to look like the mentions that users bring."""

import random
import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def kind_of(entity: Json) -> str | None:
    labels = " ".join([*entity.get("types", ()), *entity.get("categories", ())]).lower()
    if re.search(r"\b(person|births|living people|athlete|office holder|actor)\b", labels):
        return "person"
    return "company" if re.search(r"\bcompan(y|ies)\b", labels) else None


def roughen(passage: Json, kinds: dict[str, str | None], rng: random.Random) -> Iterator[Json]:
    """A passage with surnames, slips and lower case; at times its bare names instead."""
    text, pieces, mentions, at, length = passage["text"], [], [], 0, 0
    spans = sorted((m["start"], m["end"], m["gold"]) for m in passage["mentions"])
    for start, end, gold in sorted(spans + _later_surnames(text, spans, kinds)):
        if start < at:
            continue
        words = _respell(text[start:end], kinds[gold], rng)
        length += start - at
        mentions.append({"start": length, "end": (length := length + len(words)), "gold": gold})
        pieces += [text[at:start], words]
        at = end
    text = "".join(pieces) + text[at:]
    if rng.random() < 0.08 and len(text.lower()) == len(text):
        text = text.lower()
    chance = rng.random()
    if chance < 0.05:  # a column of names
        yield from ({"mention": text[m["start"] : m["end"]], "gold": m["gold"]} for m in mentions)
    elif chance < 0.35:
        yield from (_snippet(text, mention, rng) for mention in mentions)
    else:
        yield {"text": text, "mentions": mentions}


def _snippet(text: str, mention: Json, rng: random.Random) -> Json:
    """A headline's worth of context: the mention's own or, to mislead, another place's."""
    words, start, end = text[mention["start"] : mention["end"]], mention["start"], mention["end"]
    if rng.random() < 0.5:
        start = end = rng.choice([0, *(gap.start() for gap in re.finditer(" ", text))])
    before = text[:start].split()[::-1][: rng.randint(0, 6)][::-1]
    snippet = " ".join([*before, words, *text[end:].split()[: rng.randint(1, 8)]])
    start = len(" ".join([*before, ""]))
    return {"text": snippet, "start": start, "end": start + len(words), "gold": mention["gold"]}


def _later_surnames(
    text: str, spans: list[tuple[int, int, str]], kinds: dict[str, str | None]
) -> list[tuple[int, int, str]]:
    """Wikipedia links a person once. The surname alone, further on, is taken for the same one."""
    found = []
    for start, end, gold in spans:
        *given, surname = text[start:end].split() or [""]
        if given and kinds[gold] == "person" and surname.istitle():
            alone = re.compile(rf"(?<=[a-z,.] ){re.escape(surname)}\b(?! [A-Z])")
            for match in alone.finditer(text, end):
                if not text[: match.start()].split()[-1].istitle():
                    found.append((*match.span(), gold))
                    break
    return [span for span in found if not any(s < span[1] and span[0] < e for s, e, _ in spans)]


def _respell(words: str, kind: str | None, rng: random.Random) -> str:
    parts, chance = words.split(), rng.random()
    if kind == "person" and len(parts) > 1 and parts[-1].istitle():
        if chance < 0.1:
            return parts[-1]
        if chance < 0.14:
            return f"{parts[-1]}, {' '.join(parts[:-1])}"
    if kind == "company" and chance < 0.15:
        return f"{words} {rng.choice(['Ltd', 'Inc.', 'Corp', 'plc', 'GmbH'])}"
    if chance > 0.98 and len(words) > 5:
        at = rng.randrange(1, len(words) - 1)
        slip = rng.choice(["", words[at] * 2, rng.choice("aeiou")])
        return words[:at] + slip + words[at + 1 :] if words[at].isalpha() else words
    return words
