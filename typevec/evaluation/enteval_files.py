"""EntEval's tab-separated files. Sentences are split on whitespace, and a span counts words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from typevec.errors import InputError
from typevec.files.fields import as_number, as_offset
from typevec.records import MAX_NAME_CHARACTERS, Entity, Item, Mention, is_blank

_BLANK = "**blank**"
_WORDS_BEFORE_BLANK, _WORDS_AFTER_BLANK = 150, 149  # as many as EntEval keeps

Cells = list[str]


@dataclass(frozen=True)
class Example:
    """One item, a pair, or for each candidate in turn a mention and an entity, with one prior."""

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


def without_names(example: Example) -> Example:
    """Hides each described entity's name, which EntEval does not show to a model.

    The description takes the name's place. It stays an entity, so that a description model reads
    it and no rule does.
    """

    def hidden(item: Item) -> Item:
        if isinstance(item, Mention) or is_blank(item.description):
            return item
        return Entity(item.description.strip()[:MAX_NAME_CHARACTERS], item.description)

    return replace(example, items=tuple(map(hidden, example.items)))


def _mention(sentence: str, start: str, end: str) -> Mention:
    tokens, first, last = sentence.split(), as_offset("start", start), as_offset("end", end)
    if not 0 <= first < last <= len(tokens):
        raise InputError(f"tokens {first} to {last} are no span of a sentence of {len(tokens)}")
    return _joined(tokens[:first], tokens[first:last], tokens[last:])


def _joined(before: list[str], words: list[str], after: list[str]) -> Mention:
    start = len(" ".join([*before, ""]))
    return Mention(" ".join([*before, *words, *after]), start, start + len(" ".join(words)))


def as_truth(value: object) -> bool:
    answers = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
    answer = answers.get(str(value).strip().lower().removesuffix(".0"))
    if answer is None:
        raise InputError(f"the label is {value!r}; it must be 1 or 0, or true or false")
    return answer


def typing(cells: Cells) -> Example:
    sentence, start, end, *labels = cells
    return Example((_mention(sentence, start, end),), [*filter(None, map(str.strip, labels))])


def coreference(first: Cells, second: Cells, label: Cells) -> Example:
    return Example((_mention(*first[:3]), _mention(*second[:3])), as_truth(label[0]))


def factuality(cells: Cells) -> Example:
    """The span is the whole claim: EntEval does not use the row's start and end."""
    label, sentence, _start, _end = cells[:4]
    return Example((_joined([], sentence.split(), []),), label.strip())


def relation_in_context(cells: Cells) -> Example:
    label, start, end, other_start, other_end, sentence = cells
    mentions = _mention(sentence, start, end), _mention(sentence, other_start, other_end)
    return Example(mentions, label.strip())


def conll_yago(cells: Cells) -> Example:
    """The gold candidate stands first."""
    start, end, sentence, _, *rest = cells
    priors, names, descriptions = zip(*(cell.split("|||", 2) for cell in rest if cell), strict=True)
    mention = _mention(sentence, start, end)
    items: list[Item] = []
    for name, description in zip(names, descriptions, strict=True):
        items += [mention, Entity(name.replace("_", " ").strip() or name, description)]
    return Example(tuple(items), 0, tuple(as_number("prior", prior) for prior in priors))


def rare(*lines: Cells) -> Example:
    """Each candidate's mention is its name, put into the first sentence that has a blank."""
    sentence = next((sentence for sentence in lines[0] if _BLANK in sentence), None)
    answer = as_offset("the answer", lines[5][0])
    if sentence is None or not 0 <= answer < 4:
        raise InputError(f"an example needs {_BLANK} in its text, and an answer from 0 to 3")
    left, right = sentence.split(_BLANK, 1)
    before, after = left.split()[-_WORDS_BEFORE_BLANK:], right.split()[:_WORDS_AFTER_BLANK]
    items: list[Item] = []
    for name, *description in lines[1:5]:
        entity = Entity(name, " ".join(description))
        items += [_joined(before, name.split(), after), entity]
    return Example(tuple(items), answer, (0.0,) * 4)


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
