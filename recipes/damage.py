"""Generated catalogues, and names as people respell them. A row whose `gold` is None is no match."""

import random
import re
import string
from collections.abc import Callable, Sequence
from typing import Any

Json = dict[str, Any]

LEGAL_FORMS = "Ltd|Ltd.|Limited|Inc|Inc.|Corp|Corporation|plc|GmbH|LLC|Co., Ltd.|S.A.|AG|Co".split(
    "|"
)
HONOURS = "Dr|Mr|Mrs|Ms|Prof.|Sir".split("|")
SIBLINGS = [
    group.split()
    for group in (
        "north south east west central",
        "northern southern eastern western",
        "upper lower",
        "new old",
        "men women",
        "left right",
        "acute chronic",
        "junior senior",
        "major minor",
        "anterior posterior",
        "increased decreased",
        "small large",
    )
]
PREFIXES = [
    p.split()
    for p in "hypo hyper|micro macro|intra inter|pre post|endo exo|mono poly|sub supra|brady tachy".split(
        "|"
    )
]
NEGATIONS = "non-|non |non|anti-|ex-|un|vice |deputy |former ".split("|")
COLOURS = "Black White Silver Red Blue Green Pink Grey Gold Steel".split()
UNITS = "GB TB mm cm W V Hz ml L kg oz mAh in pack".split()


def slip(name: str, rng: random.Random) -> str:
    """A typing error in one long word."""
    words = [word for word in re.finditer(r"[^\W\d]{5,}", name)]
    if not words:
        return name
    word = rng.choice(words)
    at = rng.randrange(word.start() + 1, word.end() - 1)
    new = rng.choice(
        ["", name[at] * 2, rng.choice("aeiou"), rng.choice(string.ascii_lowercase), None]
    )
    if new is None:
        return name[:at] + name[at + 1] + name[at] + name[at + 2 :]
    return name[:at] + new + name[at + 1 :]


def shorten(name: str, rng: random.Random) -> str:
    """`University` -> `Univ.`, or `Management` -> `Mgmt`."""
    words = name.split()
    long = [at for at, word in enumerate(words) if len(word) > 6 and word.isalpha()]
    if len(words) > 1 and long:
        word = words[at := rng.choice(long)]
        bones = word[0] + re.sub("[aeiou]", "", word[1:])
        words[at] = (
            word[: rng.randint(3, 5)] + rng.choice([".", ""])
            if rng.random() < 0.7
            else bones[:3] + bones[-1]
        )
    return " ".join(words)


def rejoin(name: str, rng: random.Random) -> str:
    gaps = [gap.start() for gap in re.finditer("[ -]", name)]
    at = rng.choice(gaps) if gaps else len(name)
    return name[:at] + rng.choice(["", "-", " "]) + name[at + 1 :] if gaps else name


def invert(name: str, rng: random.Random) -> str:
    *first, last = name.split()
    return f"{last}, {' '.join(first)}" if first else name


def recase(name: str, rng: random.Random) -> str:
    return rng.choice([str.lower, str.upper, str.title])(name)


def inflect(name: str, rng: random.Random) -> str:
    return rng.choice([f"The {name}", name[:-1] if name.endswith("s") else f"{name}s"])


def unqualify(name: str, rng: random.Random) -> str:
    return name.split(" (")[0]


def as_person(name: str, rng: random.Random) -> str:
    *given, family = name.split(" (")[0].split()
    if not given:
        return name
    initials = " ".join(f"{own[0]}." for own in given)
    return rng.choice(
        [
            f"{family}, {initials}",
            f"{initials} {family}",
            f"{family}, {' '.join(given)}",
            f"{given[0]} {rng.choice(string.ascii_uppercase)}. {family}",
            f"{rng.choice(HONOURS)} {given[0]} {family}",
        ]
    )


def as_company(name: str, rng: random.Random) -> str:
    bare = re.sub(
        r",? (Inc|Ltd|Limited|Corporation|Company|plc|Group|Holdings)\.?$", "", unqualify(name, rng)
    )
    return f"{bare} {rng.choice(['', '', '', 'Group ', 'Holdings '])}{rng.choice(LEGAL_FORMS)}"


def respell(name: str, kind: str, rng: random.Random) -> str:
    """The same thing's name, with one or two changes."""
    changes: list[Callable[[str, random.Random], str]] = [
        slip,
        slip,
        shorten,
        rejoin,
        invert,
        recase,
        inflect,
        unqualify,
    ]
    changes += {"person": [as_person] * 8, "company": [as_company] * 8}.get(kind, [])
    for change in rng.sample(changes, rng.choice([1, 1, 1, 2])):
        name = change(name, rng)
    return name


def sibling(name: str, rng: random.Random) -> str:
    """Another thing's name, which differs by a word or less."""
    words, choices = name.split(), []
    for at, word in enumerate(words):
        others = [w for group in SIBLINGS if word.lower() in group for w in group]
        others += [
            p + word.lower().removeprefix(own)
            for group in PREFIXES
            for own in group
            for p in group
            if word.lower().startswith(own)
        ]
        if len(word) > 7 and word.isalpha():  # another root, with the same ending
            root = "".join(rng.choice("bcdghlmnprst") + rng.choice("aeiou") for _ in range(2))
            others.append(root[: rng.randint(3, 4)] + word[rng.randint(3, 4) :])
        if len(word) == 1 and word.isalpha():
            others += rng.sample(string.ascii_uppercase, 3)
        if digits := re.search(r"\d+", word):
            others += [
                word.replace(digits[0], str(abs(int(digits[0]) + step))) for step in (-1, 1, 10)
            ]
        choices += [
            [*words[:at], own, *words[at + 1 :]] for own in others if own.lower() != word.lower()
        ]
    if choices and rng.random() < 0.8:
        found = " ".join(rng.choice(choices))
        return found.title() if name.istitle() else found
    side = rng.choice(rng.choice(SIBLINGS))
    side = side.title() if name[:1].isupper() else side
    return rng.choice(
        [
            f"{side} {name}",
            f"{side} {name}",
            rng.choice(NEGATIONS) + name,
            f"{name} {rng.choice(['II', '2', 'Jr.', 'B'])}",
        ]
    )


def terms(words: Sequence[str], size: int, rng: random.Random) -> list[str]:
    """A scientific vocabulary: families of terms that differ by a prefix, a letter or a number."""
    names: list[str] = []
    ending = rng.choice(["osis", "itis", "emia", "amine", "azole", "opathy", "idae"])
    while len(names) < size:
        base = " ".join(rng.sample(words, rng.choice([1, 2, 2, 3])))
        patterns = [
            lambda base=base: base,
            lambda base=base: f"{base.rpartition(' ')[0]} {rng.choice(words)[:4]}{ending}".strip(),
            lambda base=base: rng.choice(rng.choice(PREFIXES)) + base,
            lambda base=base: f"{base} {rng.choice('ABCDEKT')}",
            lambda base=base: f"type {rng.randint(1, 4)} {base}",
            lambda base=base: f"{rng.choice(rng.choice(SIBLINGS))} {base}",
            lambda base=base: f"{base[:3].upper().strip()}-{rng.randint(1, 12)}",
        ]
        pattern = rng.choice(patterns)
        names += [pattern() for _ in range(rng.choice([1, 1, 2, 3]))]
    return list(dict.fromkeys(names))


def invent(words: Sequence[str], rng: random.Random) -> str:
    """A symbol, a coined word, a rare term, or a word of another script."""
    capitals = "".join(rng.choices(string.ascii_uppercase, k=rng.randint(2, 4)))
    coined = "".join(word[: rng.randint(2, 4)] for word in rng.sample(words, 3))
    script = rng.choice([0x430, 0x3B1, 0x915, 0x627, 0xAC00, 0x4E00])
    foreign = "".join(chr(script + rng.randrange(17)) for _ in range(rng.randint(2, 7)))
    symbol = capitals + rng.choice(
        ["", "", "-alpha", f"-{rng.randint(1, 20)}", str(rng.randint(1, 99)), "#"]
    )
    return rng.choice(
        [symbol, symbol, coined, coined.title(), f"{coined} {rng.choice(words)}", foreign]
    )


def products(
    brands: Sequence[str], words: Sequence[str], size: int, rng: random.Random
) -> tuple[list[Json], list[Json]]:
    """Two shops' titles for the same goods, which come in lines that differ in little but their codes."""
    entities: list[Json] = []
    rows = []
    makers, kinds = (
        rng.sample(brands, 3 + size // 40),
        [rng.sample(words, 12) for _ in range(3 + size // 25)],
    )

    def letters(count: int) -> str:
        return "".join(rng.choices(string.ascii_uppercase, k=count))

    while len(entities) < size:
        maker, kind = rng.choice(makers), rng.choice(kinds)
        series, unit, number = (
            letters(rng.choice([0, 1, 2, 3, 3])),
            rng.choice(UNITS),
            rng.randint(10, 9000),
        )
        middle, line = letters(rng.choice([0, 0, 1, 2])), rng.choice([[], [rng.choice(words)]])
        for _ in range(rng.choice([1, 1, 2, 3, 5])):
            number += rng.choice([0, 1, 10, 50, 100]) * rng.randint(1, 3)
            colour = rng.choice(COLOURS)
            code = [
                series,
                middle + str(number if series or middle else number + 30_000),
                rng.choice(["", letters(1), colour[:2].upper()]),
            ]
            facts = [
                *line,
                *rng.sample(kind[2:], 4),
                f"{rng.choice([2, 4, 8, 16, 32, 250])}{unit}",
                colour,
            ]
            first, second = (_title(maker, kind[:2], facts, code, words, rng) for _ in range(2))
            entities.append({"id": str(len(entities)), "name": first})
            rows.append({"name": second, "gold": entities[-1]["id"]})
    return entities, rows


def _title(
    maker: str,
    kind: list[str],
    facts: list[str],
    code: list[str],
    words: Sequence[str],
    rng: random.Random,
) -> str:
    share = rng.choice([0.2, 0.5, 0.8])
    said = [fact for fact in facts if rng.random() < share] + rng.sample(
        words, rng.choice([0, 0, 1, 2, 5])
    )
    rng.shuffle(said)
    parts = [maker] * (rng.random() < 0.93) + [
        word.title() for word in said + kind[rng.random() < 0.3 :]
    ]
    written = rng.choice(["", "", "-", " "]).join(filter(None, code[:2]))
    if code[2] and rng.random() < 0.85:
        written += rng.choice(["", "", "/", "-"]) + code[2]
    if rng.random() < 0.9:
        parts.insert(rng.choice([1, len(parts)]), written)
    if rng.random() < 0.2:  # the shop's own number
        parts.append(f"- {rng.choice([written, str(rng.randint(10_000, 9_999_999))])}")
    title = " ".join(parts)
    return title.upper() if rng.random() < 0.05 else title
