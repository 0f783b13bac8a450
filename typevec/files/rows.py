"""The one validator: a row of any file, table or request -> mentions or an entity."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from typevec.errors import InputError
from typevec.files.fields import (
    FIELDS,
    LABEL_FIELDS,
    RENAMEABLE,
    as_collection,
    as_list,
    as_number,
    as_offset,
    as_text,
    field_columns,
    is_missing,
    table_columns,
)
from typevec.records import (
    KNOWN_ATTRIBUTES,
    MAX_CANDIDATES,
    MAX_MENTIONS_PER_ROW,
    MAX_NAME_CHARACTERS,
    MAX_TEXT_CHARACTERS,
    Candidate,
    Entity,
    Item,
    Mention,
    as_candidates,
    cell_text,
    check_text,
    is_blank,
    spelling,
)

Purpose = Literal["embed", "marked", "link", "entities"]  # `marked` takes no plain document
Fields = dict[str, Any]
# The columns of the fields, of the context, that are kept, and of the attributes
_Layout = tuple[Fields, list[Any], list[Any], Fields]

_OF_A_SHEET = LABEL_FIELDS | {"id", "name", "title", "aliases"}
_OF_A_BARE_NAME = _OF_A_SHEET | {"mention"}
_MAPS = (dict, Mapping)  # a dict is told at once, and any other slowly
# mention, tokens to its left, tokens to its right, id
_TOKEN_LAYOUTS = (
    ("word", "left_context", "right_context", "ex_id"),
    ("mention_span", "left_context_token", "right_context_token", "annot_id"),
)
# Scripts that put no spaces between words, where any occurrence counts as a whole word.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")


@dataclass(slots=True)
class Row:
    """One valid row.

    `kind` is `spans` for mentions in a text, `name` for an entity or a name to link (with no item
    if it is blank), and `plain` for a document whose mentions are yet to be found in `text`.
    `labels` has each item's own fields, for those that read `gold`, `types` or `categories`.
    `cells` is the row as it was given.
    """

    id: str
    kind: Literal["spans", "name", "plain"]
    items: Sequence[Item]
    labels: Sequence[Fields] = ()
    text: str = ""
    kept: Sequence[Any] = ()
    sender: int = 0  # rows of different senders are never one document
    cells: Mapping[Any, Any] | None = None
    document: int = 0  # nor are the names that were found in different plain documents


@dataclass(frozen=True)
class RowParser:
    """`renamed` maps a field to the column that holds it. The others name columns.

    Those `left_out` do not become an entity's attributes.
    """

    purpose: Purpose
    renamed: Mapping[str, str] = field(default_factory=dict)
    context: Sequence[str] = ()
    kept: Sequence[str] = ()
    left_out: Sequence[str] = ()
    _layouts: dict[tuple[Any, ...], _Layout] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if unknown := set(self.renamed) - RENAMEABLE:
            raise InputError(
                f"there is no field {unknown.pop()!r}; the fields are {', '.join(sorted(RENAMEABLE))}"
            )

    def __call__(self, cells: object, number: int, *, in_table: bool = False) -> Row:
        """`number` is the default id. In a table that is being linked, a name may be blank."""
        if not isinstance(cells, _MAPS):
            raise InputError(f"a row must be an object with fields, not {type(cells).__name__}")
        columns, context_columns, kept_columns, others = self._layout(tuple(cells), in_table)
        fields = {name: cells[column] for name, column in columns.items()}
        if in_table and "gold" in fields and is_missing(fields["gold"]):  # no label, and no NIL
            del fields["gold"]
        if "entity_name" in cells and "mention" in fields and not _has(fields, "start"):
            fields.setdefault("name", fields.pop("mention"))  # a row of results for a name
        context = context_columns and [as_text(c, cells[c]).strip() for c in context_columns]
        if self.purpose == "entities":
            fields["attributes"] = others and {name: cells[own] for name, own in others.items()}
        row = self._parse(fields, number, context, in_table)
        row.kept, row.cells = [*map(cells.get, kept_columns)], cells
        return row

    def peek(self, cells: object) -> tuple[str, int]:
        """A row's text and about how many mentions it has, without checking it."""
        try:
            columns = self._layout(tuple(cells))[0] if isinstance(cells, dict) else {}
        except InputError:
            columns = {}
        if not isinstance(cells, dict) or not columns:
            return "", 1
        text = cells.get(columns.get("text")) or cells.get(columns.get("context"))
        mentions = cells.get(columns.get("mentions"))
        return text if isinstance(text, str) else "", len(mentions) if isinstance(
            mentions, list
        ) else 1

    def is_bare(self, cells: object, in_table: bool) -> bool:
        """Whether a row can give no more than a name. One that is bad gives nothing."""
        try:
            columns = self._layout(tuple(cells), in_table)[0] if isinstance(cells, dict) else {}
        except InputError:
            return True
        return not self.context and columns.keys() <= _OF_A_BARE_NAME

    def of_a_sheet(self, columns: Iterable[Any], in_table: bool) -> Fields | None:
        """The column of each field, if rows with these can give just a name to link."""
        try:
            fields = self._layout(columns := tuple(columns), in_table)[0]
        except InputError:
            return None
        is_sheet = self.purpose == "link" and not self.context and "attributes" not in columns
        is_sheet &= _names_a_thing(fields) and fields.keys() <= _OF_A_SHEET
        return fields if is_sheet else None

    def kept_columns(self, columns: Iterable[Any], in_table: bool) -> list[Any]:
        return self._layout(tuple(columns), in_table)[2]

    def _layout(self, columns: tuple[Any, ...], in_table: bool = False) -> _Layout:
        if (layout := self._layouts.get((columns, in_table))) is None:
            spelt = {spelling(column): column for column in columns}
            context, kept = (
                [name if name in columns else spelt.get(spelling(name)) for name in names]
                for names in (self.context, self.kept)
            )
            find = table_columns if in_table else field_columns
            used = find(columns, self.renamed)
            context = [column for column in context if column is not None]
            layout = used, context, kept, _attribute_columns(columns, used, self.left_out)
            if len(self._layouts) < 1000:
                self._layouts[columns, in_table] = layout
        return layout

    def _parse(self, fields: Fields, number: int, context: list[str], in_table: bool) -> Row:
        if self.purpose == "entities":
            return _entity_row(fields, context)
        given_id = _id(fields)
        linking = self.purpose == "link"
        # In a column of ids, a row's number could be another row's id.
        row_id = given_id or ("" if linking and in_table and "id" in fields else str(number))
        text = _text(fields)
        title = as_text("document_title", fields.get("document_title"))

        def single(text: str, start: int, end: int, kind: Any = "spans") -> Row:
            return Row(row_id, kind, [_mention(text, start, end, row_id, fields, title)], [fields])

        def bare(name: str, kind: Any, *more: str) -> Row:
            if is_blank(name) and linking and in_table:
                return Row(row_id, "name", [])
            if is_blank(name):
                raise InputError("name is empty" if kind == "name" else "mention is empty")
            return single(", ".join(filter(None, [name, *more, *context])), 0, len(name), kind)

        if _has(fields, "mentions") and text is not None:
            return _document(text, row_id, fields, title)
        if text is not None and (_has(fields, "start") or _has(fields, "end")):
            return single(text, *_span(text, fields))
        if _has(fields, "mention") or ("mention" in fields and not _has_name(fields)):
            words = as_text("mention", fields["mention"]).strip()
            if words and text and not text.isspace():
                return single(text, *find_words(text, words))
            if words and _has(fields, "start") and as_offset("start", fields["start"]):
                raise InputError("the row has offsets, but no text for them to count in")
            return bare(words, "spans")
        for words_field, left, right, id_field in _TOKEN_LAYOUTS:
            if words_field in fields and (left in fields or right in fields):
                row_id = given_id or as_text(id_field, fields.get(id_field)) or row_id
                before, words, after = (
                    _joined(f, fields.get(f)) for f in (left, words_field, right)
                )
                start = len(before) + bool(before)
                return single(
                    " ".join(filter(None, [before, words, after])), start, start + len(words)
                )
        if text is not None and not _has(fields, "name") and (text or not _names_a_thing(fields)):
            return self._plain(text, row_id, fields)
        if not _names_a_thing(fields):
            raise InputError(
                "the row has no text, mention or name; "
                "if it is under another heading, say so with --column, as in --column text=body"
            )
        if not linking:
            return _entity_row(fields, context)
        description = as_text("description", fields.get("description")).strip()
        return bare(_name(fields), "name", description, (text or "").strip())

    def _plain(self, text: str, row_id: str, fields: Fields) -> Row:
        if "start" in fields or "end" in fields:
            raise InputError("start and end are missing")
        if "mentions" in fields:
            return Row(row_id, "spans", [])
        if self.purpose == "marked":
            raise InputError(
                "the row has a text but no mention; give start and end, mention or mentions"
            )
        check_text("text", text, MAX_TEXT_CHARACTERS)
        return Row(row_id, "plain", [], text=text)


def cell_in(cells: Mapping[Any, Any] | None, column: str) -> str:
    """As text, however the column is spelt."""
    if not cells:
        return ""
    if column in cells:
        return cell_text(cells[column])
    wanted = spelling(column)
    found = next((cell for name, cell in cells.items() if spelling(name) == wanted), None)
    is_nested = found is None and isinstance(cells.get("attributes"), Mapping)
    return cell_in(cells["attributes"], column) if is_nested else cell_text(found)


def cell_of(row: Row, item: int, column: str) -> str:
    """A mention's own field, or else its row's."""
    own = row.labels[item] if row.labels and row.kind == "spans" else None
    return cell_in(own, column) or cell_in(row.cells, column)


def labels_of(row: Row) -> list[str | None]:
    """The `gold` of each of a row's mentions: None for a null, and "" where there is none."""
    if row.kind == "plain":
        raise InputError("the row has no labelled mentions")
    found = (own.get("gold", "") for own in row.labels or [{}] * len(row.items))
    return [None if gold is None else as_text("gold", gold).strip() for gold in found]


def as_json(row: Row, golds: Sequence[str | None], columns: Sequence[str] = ()) -> Fields:
    """A row of mentions that reads back the same, with these labels and the cells of these columns."""

    def candidate(own: Candidate) -> Fields:
        entity = {"id": own.entity} if isinstance(own.entity, str) else asdict(own.entity)
        return entity | {"prior": own.prior}

    mentions = [item for item in row.items if isinstance(item, Mention)]
    spans: list[Fields] = [
        {"start": m.start, "end": m.end, "gold": gold}
        | (
            {}
            if m.candidates is None
            else {"candidates": [*map(candidate, as_candidates(m.candidates))]}
        )
        for m, gold in zip(mentions, golds, strict=True)
    ]
    for at, span in enumerate(spans if columns else ()):
        span["attributes"] = {column: cell_of(row, at, column) for column in columns}
    first = mentions[0]
    if row.kind == "name":
        del spans[0]["start"], spans[0]["end"]
        return {
            "id": row.id,
            "name": first.words,
            "description": first.text[first.end + 2 :],
        } | spans[0]
    return {
        "id": row.id,
        "text": first.text,
        "document_title": first.document_title,
        "mentions": spans,
    }


def find_words(text: str, words: str) -> tuple[int, int]:
    """The first whole-word occurrence; in another letter case only if there is none as written."""
    check_text("text", text, MAX_TEXT_CHARACTERS)
    check_text("mention", words, MAX_NAME_CHARACTERS)
    start = text.find(words)
    if start >= 0 and not (
        text[start - 1 : start].isalnum()
        or text[start + len(words) : start + len(words) + 1].isalnum()
    ):
        return start, start + len(words)
    before, after = (c.isalnum() and not _UNSPACED.match(c) for c in (words[:1], words[-1:]))
    edge = r"[^\W_\u3040-\u9fff]"
    pattern = f"(?<!{edge})" * before + re.escape(words) + f"(?!{edge})" * after
    if words and (found := re.search(pattern, text) or re.search(pattern, text, re.IGNORECASE)):
        return found.span()
    where = "is only inside a longer word of" if start >= 0 else "is not in"
    raise InputError(f"the mention {words!r:.80} {where} its text")


def parse_entity(fields: Fields, context: Sequence[str] = ()) -> Entity:
    if not _names_a_thing(fields):
        raise InputError(
            "an entity needs a name; if it is under another heading, "
            "say so with --column, as in --column name=company"
        )
    description = as_text("description", fields.get("description")).strip()
    aliases = as_collection("aliases", fields["aliases"]) if "aliases" in fields else []
    if aliases and isinstance(aliases, list) and all(isinstance(a, tuple) for a in aliases):
        aliases = dict(aliases)  # an Arrow map
    if isinstance(aliases, dict):  # an Arrow struct has every other row's aliases too, as nulls
        aliases = {
            as_text("an alias", alias): as_number(f"the count of {alias!r}", count)
            for alias, count in aliases.items()
            if count is not None
        }
    elif aliases:
        aliases = [as_text("an alias", alias) for alias in aliases]
    return Entity(
        _name(fields),
        ", ".join(filter(None, [description, *context])) if context else description,
        id=_id(fields) or None,
        aliases=aliases,
        attributes=_attributes(cells) if (cells := fields.get("attributes")) else None,
    )


def _attribute_columns(
    columns: Sequence[Any], used: Fields, left_out: Sequence[str] = ()
) -> Fields:
    """Each attribute's column: those that give no part of the entity itself."""
    own = {"id", "description", "aliases", "name" if "name" in used else "title"}
    own |= set() if "description" in used else {"text", "context"}
    taken, unwanted = {used.get(name) for name in own}, {*map(spelling, left_out)}
    found = {c: c for c in columns if c not in taken and spelling(c) not in unwanted}
    return found | {name: used[name] for name in KNOWN_ATTRIBUTES if name in used}


def _attributes(cells: Fields) -> Fields:
    """Those under a key `attributes` count as columns, and a list of ids may be written as text."""
    if isinstance(inner := cells.get("attributes"), Mapping):
        cells = {name: cell for name, cell in cells.items() if name != "attributes"} | dict(inner)
    for name, cell in cells.items():
        if isinstance(cell, str) and spelling(name) in ("same_as", "parents"):
            cells[name] = as_collection(name, cell)
    return cells


def _entity_row(fields: Fields, context: Sequence[str]) -> Row:
    if ("text" in fields or "context" in fields) and not _has(fields, "description"):
        fields["description"] = _text(fields)
    entity = parse_entity(fields, context)
    return Row(entity.id, "name", [entity], [fields])


def _document(text: str, row_id: str, fields: Fields, title: str) -> Row:
    spans = as_list("mentions", fields["mentions"])
    if len(spans) > MAX_MENTIONS_PER_ROW:
        raise InputError(
            f"there are {len(spans):,} mentions; the limit is {MAX_MENTIONS_PER_ROW:,}"
        )
    mentions, labels = [], []
    for number, span in enumerate(spans, 1):
        try:
            own = _own_fields(span, "{start, end}")
            if _has(own, "mention") and not (_has(own, "start") or _has(own, "end")):
                start, end = find_words(text, as_text("mention", own["mention"]).strip())
            else:
                start, end = _span(text, own)
            mentions.append(_mention(text, start, end, row_id, own, title))
            labels.append(own)
        except InputError as error:
            raise InputError(f"mention {number}: {error}") from None
    return Row(row_id, "spans", mentions, labels)


def _span(text: str, fields: Fields) -> tuple[int, int]:
    start, end = as_offset("start", fields.get("start")), as_offset("end", fields.get("end"))
    if _has(fields, "mention") and 0 <= start < end <= len(text):
        words = as_text("mention", fields["mention"])
        if words.strip() != text[start:end].strip():
            raise InputError(
                f"mention is {words!r:.80}, but the text from {start} to {end} is "
                f"{text[start:end]!r:.80}; offsets count characters from 0, end excluded"
            )
    return start, end


def _mention(text: str, start: int, end: int, row_id: str, fields: Fields, title: str) -> Mention:
    candidates = None
    if _has(fields, "candidates"):
        given = as_list("candidates", fields["candidates"])
        if len(given) > MAX_CANDIDATES:
            raise InputError(
                f"there are {len(given):,} candidates; the limit is {MAX_CANDIDATES:,}"
            )
        candidates = [_candidate(value) for value in given]
    return Mention(text, start, end, id=row_id, candidates=candidates, document_title=title)


def _candidate(value: object) -> Candidate:
    if not isinstance(value, Mapping):
        return Candidate(as_text("a candidate", value).strip())
    fields = _own_fields(value, "an id or an entity")
    prior = as_number("prior", fields["prior"]) if _has(fields, "prior") else None
    if not _has_name(fields) and (known := _id(fields) or as_text("entity", fields.get("entity"))):
        return Candidate(known, prior)
    others = _attribute_columns([*fields], {name: name for name in fields}, ["prior"])
    attributes = {name: fields[name] for name in others}
    return Candidate(parse_entity(fields | {"attributes": attributes}), prior)


def _own_fields(value: object, shape: str) -> Fields:
    if not isinstance(value, Mapping):
        raise InputError(f"expected {shape}, not {value!r:.60}")
    return {key if key in FIELDS else spelling(key): cell for key, cell in value.items()}


def _has(fields: Fields, name: str) -> bool:
    return name in fields and not is_missing(fields[name])


def _has_name(fields: Fields) -> bool:
    return _has(fields, "name") or _has(fields, "title")


def _names_a_thing(fields: Fields) -> bool:
    return "name" in fields or "title" in fields


def _name(fields: Fields) -> str:
    """Beside a column `name`, a `title` is something else: a job title, say."""
    return as_text("name", fields["name" if "name" in fields else "title"]).strip()


def _id(fields: Fields) -> str:
    return as_text("id", fields.get("id")).strip()


def _text(fields: Fields) -> str | None:
    if _has(fields, "text") and _has(fields, "context") and fields["text"] != fields["context"]:
        raise InputError(
            "text and context mean the same, and here they differ; "
            "if text is the mention, pass --column mention=text"
        )
    name = "context" if _has(fields, "context") or "text" not in fields else "text"
    return as_text(name, fields[name]) if name in fields else None


def _joined(name: str, tokens: object) -> str:
    if isinstance(tokens, list):
        return " ".join(as_text(name, token) for token in tokens)
    return as_text(name, tokens).strip()
