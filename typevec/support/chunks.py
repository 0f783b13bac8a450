"""The one routine that cuts a stream into chunks."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

CHARACTERS_A_MENTION = 300  # a text weighs as much as one mention in so many characters


def chunks(
    values: Iterable[T],
    measure: Callable[[T], tuple[str, int]],
    sizes: Iterator[int],
    longest_run: int = 0,
) -> Iterator[list[T]]:
    """One or more chunks, each of which ends once it weighs the next of `sizes`.

    `measure` gives a value's text and its number of mentions. Neighbours with one text stay
    together until their chunk weighs `longest_run`. Jobs store where this cuts.
    """
    chunk: list[T] = []
    size, weight, previous = next(sizes), 0, None
    for value in values:
        text, mentions = measure(value)
        goes_on = text == previous
        if weight >= size and not (text and goes_on and weight < longest_run):
            yield chunk
            chunk, size, weight = [], next(sizes), 0
        chunk.append(value)
        weight += max(1, mentions, 0 if goes_on else len(text) // CHARACTERS_A_MENTION)
        previous = text
    yield chunk
