"""Cells as the values in them, and values as numbers, dates and places."""

import calendar
import datetime
import math
import re
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.names.strings import numbered
from typevec.support.arrays import ranges

LONGEST_VALUE = 300  # characters; the rest is not compared
_MOST_VALUES = 32  # of a cell
_EARTH = 6371.0  # km

_NUMBER = re.compile(r"[$€£¥]?\s?([-+−]?)([\d.][\d.,' \xa0\u202fEe+-]{0,30}?)\s?[$€£¥%]?")
# Each way to write one, with its decimal sign. The first that fits is taken.
_NOTATIONS = [
    (re.compile(pattern), sign)
    for pattern, sign in {
        r"\d{1,15}|\d{0,15}\.\d+([eE][-+]?\d\d?)?|\d[eE][-+]\d\d?": ".",
        r"[1-9]\d{0,2}([,' \xa0\u202f]\d{3}){1,4}(\.\d+)?": ".",
        r"(\d{1,15}|\d{1,3}([. \xa0\u202f]\d{3}){1,4})(,\d+)?": ",",
    }.items()
]
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})*")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?)(?:[T ]\d\d?:.*)?)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?: \d\d?:.*)?")
_MONTH_NAMED = re.compile(
    r"(?:(\d\d?)(?:st|nd|rd|th)?[ -])?([a-z]{3})[a-z]{0,6}\.?[ -](?:(\d\d?)(?:st|nd|rd|th)?,? )?(\d{4})"
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_DEGREES = r"(-?\d{1,3}(?:\.\d+)?)"
_PLACE = re.compile(rf"(?=.*\.)\(?{_DEGREES}\s?[,; ]\s*{_DEGREES}\)?")
_POINT = re.compile(rf"point\s?\({_DEGREES} {_DEGREES}\)", re.IGNORECASE)

Span = tuple[float, float]
_NO_SPAN = (math.nan, math.nan)


def split_cells(cells: pa.Array) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """Each value's cell, which rises; its place among the distinct values; and those."""
    lists = pc.list_slice(pc.split_pattern(cells.fill_null(""), "|"), 0, _MOST_VALUES)
    values = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(lists.flatten()), 0, LONGEST_VALUE)
    sizes, kept = lists.value_lengths().to_numpy(), pc.not_equal(values, "")
    distinct, value = numbered(values.filter(kept))
    cell = ranges(np.zeros_like(sizes), sizes)[0][kept.to_numpy(False)]
    return cell, value.astype(np.int64), distinct.cast(pa.string())


def as_number(text: str) -> float:
    """NaN for anything else."""
    if found := _NUMBER.fullmatch(text):
        for notation, sign in _NOTATIONS:
            if notation.fullmatch(found[2]):
                number = float(re.sub(rf"[^\deE+\-{sign}]", "", found[2]).replace(",", "."))
                return -number if found[1] in ("-", "−") else number
    return math.nan


def as_counts(texts: Sequence[str]) -> np.ndarray:
    """A column's numbers. Where `850` stands beside `11.800` and no other kind, that is thousands."""
    numbers = np.array([*map(as_number, texts)], np.float64)
    written = [*compress(texts, np.isfinite(numbers))]
    if all(map(_THOUSANDS.fullmatch, written)) and any(own.count(".") != 1 for own in written):
        numbers[np.isfinite(numbers)] = [float(own.replace(".", "")) for own in written]
    return numbers


def spans(texts: Sequence[str], as_dates: bool) -> np.ndarray:
    """[texts, readings, low and high], with NaN for no reading. A date is its days, counted in years.

    `3/4/2020` has two readings.
    """
    if not as_dates:
        found = [_dates(text) if math.isnan(n := as_number(text)) else [(n, n)] for text in texts]
    else:
        found = [*map(_dates, texts)]
    return np.array([[*own, _NO_SPAN, _NO_SPAN][:2] for own in found]).reshape(-1, 2, 2)


def _dates(text: str) -> list[Span]:
    readings: list[tuple[str, str | int | None, str | None]] = []
    if len(text) == 4 and text.isascii() and text.isdigit():
        return [(int(text), int(text) + 0.999)]
    if found := _YEAR_FIRST.fullmatch(text):
        readings = [(found[1], found[2], found[3])]
    elif found := _YEAR_LAST.fullmatch(text):
        readings = [(found[4], found[3], found[1])]
        readings += [(found[4], found[1], found[3])] * (found[2] != ".")
    elif (found := _MONTH_NAMED.fullmatch(text.lower())) and found[2] in _MONTHS:
        readings = [(found[4], _MONTHS.index(found[2]) + 1, found[1] or found[3])]
    return [span for reading in readings if (span := _days(*reading))]


def _days(year: str, month: str | int | None, day: str | None) -> Span | None:
    try:
        first = datetime.date(int(year), int(month or 1), int(day or 1))
    except ValueError:
        return None
    more = 0 if day else calendar.monthrange(first.year, first.month)[1] - 1
    number = first.timetuple().tm_yday - 1
    return first.year + number / 366, first.year + (number + more) / 366


def places_on_earth(texts: Sequence[str]) -> np.ndarray:
    """[texts, 3] in km, from `latitude, longitude` or `POINT(longitude latitude)`, or else NaN."""
    degrees = np.full((len(texts), 2), np.nan)
    for at, text in enumerate(texts):
        if found := _PLACE.fullmatch(text):
            degrees[at] = float(found[1]), float(found[2])
        elif found := _POINT.fullmatch(text):
            degrees[at] = float(found[2]), float(found[1])
    degrees[(np.abs(degrees) > [90, 180]).any(axis=1)] = np.nan
    north, east = np.radians(degrees).T
    return _EARTH * np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
