"""EntEval's tab-separated files. Sentences are split on spaces, and a span counts tokens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from typevec.errors import InputError
from typevec.files.fields import as_number, as_offset
from typevec.records import Entity, Item, Mention

_BLANK = "**blank**"

Cells = list[str]


@dataclass(frozen=True)
class Example:
    """One item, a pair, or a mention and then its candidates, each of which has a prior."""

    items: tuple[Item, ...]
    label: Any
    priors: tuple[float, ...] = ()


def read(path: Path, parse: Callable[..., Example], lines: int = 1) -> list[Example]:
    """`parse` gets the cells of each of an example's `lines` lines."""
    examples = []
    for number, block in _blocks(path, lines):
        try:
            if len(block) != lines:
                raise InputError(f"an example has {lines} lines, and this one has {len(block)}")
            examples.append(parse(*block))
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
        except (ValueError, IndexError):
            raise InputError(f"{path}, row {number}: these are not the task's fields") from None
    if not examples:
        raise InputError(f"{path} holds no examples")
    return examples


def _blocks(path: Path, lines: int) -> Iterator[tuple[int, list[Cells]]]:
    try:
        numbered = enumerate(path.read_text("utf-8-sig").split("\n"), 1)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    for filled, group in groupby(numbered, lambda line: bool(line[1].strip())):
        run = [(number, line.split("\t")) for number, line in group if filled]
        for at in range(0, len(run), lines):
            yield run[at][0], [cells for _, cells in run[at : at + lines]]


def _mention(sentence: str, start: str, end: str) -> Mention:
    tokens, first, last = sentence.split(" "), as_offset("start", start), as_offset("end", end)
    if not 0 <= first < last <= len(tokens):
        raise InputError(f"tokens {first} to {last} are no span of a sentence of {len(tokens)}")
    return Mention(sentence, len(" ".join([*tokens[:first], ""])), len(" ".join(tokens[:last])))


def as_truth(value: object) -> bool:
    answers = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
    answer = answers.get(str(value).strip().lower().removesuffix(".0"))
    if answer is None:
        raise InputError(f"the label is {value!r}; it must be 1 or 0, or true or false")
    return answer


def typing(cells: Cells) -> Example:
    sentence, start, end, *labels = cells
    return Example((_mention(sentence, start, end),), [label for label in labels if label])


def coreference(first: Cells, second: Cells, label: Cells) -> Example:
    return Example((_mention(*first[:3]), _mention(*second[:3])), as_truth(label[0]))


def factuality(cells: Cells) -> Example:
    return Example((_mention(cells[1], cells[2], cells[3]),), cells[0].strip())


def relation_in_context(cells: Cells) -> Example:
    label, start, end, other_start, other_end, sentence = cells
    mentions = _mention(sentence, start, end), _mention(sentence, other_start, other_end)
    return Example(mentions, label.strip())


def conll_yago(cells: Cells) -> Example:
    """The gold candidate stands first."""
    start, end, sentence, _, *rest = cells
    priors, names, descriptions = zip(*(cell.split("|||", 2) for cell in rest if cell), strict=True)
    entities = map(Entity, names, descriptions)
    weights = [as_number("prior", prior) for prior in priors]
    total = sum(weights) or 1
    return Example(
        (_mention(sentence, start, end), *entities), 0, tuple(w / total for w in weights)
    )


def rare(*lines: Cells) -> Example:
    text, answer = " ".join(lines[0]), as_offset("the answer", lines[5][0])
    if _BLANK not in text or not 0 <= answer < 4:
        raise InputError(f"an example needs {_BLANK} in its text, and an answer from 0 to 3")
    start = text.index(_BLANK)
    entities = (Entity(name, " ".join(description)) for name, *description in lines[1:5])
    return Example((Mention(text, start, start + len(_BLANK)), *entities), answer, (0.0,) * 4)


def entity_pair(cells: Cells) -> Example:
    label, first, second, first_description, second_description = cells
    return Example(
        (Entity(first, first_description), Entity(second, second_description)), label.strip()
    )


def scored_pair(cells: Cells) -> Example:
    return Example(entity_pair(cells).items, as_number("score", cells[0]))


def read_kore(path: Path) -> list[Example]:
    """Pairs of a group's head and each of its rows, scored by minus the row's rank."""
    pairs, head, rank = [], None, 0
    for row in read(
        path, lambda cells: Example((Entity(cells[1], " ".join(cells[2:])),), cells[0])
    ):
        if row.label.strip() == "@@":
            head, rank = row.items[0], 0
        elif head is None:
            raise InputError(f"{path} must start with a row marked @@")
        else:
            pairs.append(Example((head, *row.items), rank := rank - 1))
    return pairs
