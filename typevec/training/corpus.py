"""Training files as a seeded stream of batches. Only the entities are held in memory."""

import logging
import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from typevec.errors import InputError
from typevec.files.fields import as_text
from typevec.files.rows import Fields, Row
from typevec.files.source import Reject, Source, valid_rows
from typevec.model import labels
from typevec.model.categories import Usage
from typevec.model.type_names import twin_key
from typevec.names.words import form_of
from typevec.records import Entity, Item, Mention
from typevec.support import storage
from typevec.training.settings import Settings

log = logging.getLogger(__name__)

HELD_OUT = 20  # one page in so many
_MOST_DEVELOPMENT = 5000
_SHUFFLED_ROWS = 100_000
_SORTED_BATCHES = 32


@dataclass(frozen=True, slots=True)
class Example:
    item: Item
    types: tuple[str, ...]
    gold: Entity | None = None


Group = list[Example]  # one row's, which share their text and so their pass through the model


def is_held_out(page: str) -> bool:
    return zlib.crc32(page.encode()) % HELD_OUT == 0


class Corpus:
    """Reads everything once as it is made, to count the labels and to meet any bad row early."""

    def __init__(self, settings: Settings, has_teacher: bool, reject: Reject | None = None) -> None:
        self._settings, self._has_teacher = settings, has_teacher
        self._sources = [Source(path, "marked", settings.reading) for path in settings.data]
        if any(source.is_stream for source in self._sources):
            raise InputError("training reads its data once an epoch, so it needs files")
        self._untyped = 0
        self._categories: set[str] = set()
        self._listed: set[str] = set()
        self._entities: dict[str, tuple[Entity, tuple[str, ...]]] = {}
        self._namesakes: dict[str, list[Entity]] = defaultdict(list)
        extra = [Source(path, "entities") for path in [settings.entities] if path]
        for source in extra:
            self._read_entities(source, reject)
        self.counts: Counter[str] = Counter()
        self.development: list[Example] = []
        self._rows, self.size = [0] * len(self._sources), 0
        for at, source in enumerate(self._sources):
            for held_out, group in self._groups(source, reject):
                if held_out:
                    room = _MOST_DEVELOPMENT // len(self._sources) * (at + 1) - len(
                        self.development
                    )
                    self.development += self._scored(group)[: max(0, room)]
                else:
                    self._rows[at], self.size = self._rows[at] + 1, self.size + len(group)
                    self.counts.update(name for example in group for name in example.types)
        if self._untyped and self.size and not settings.layers:
            log.warning(
                "%s mentions have a `gold` with no types in --entities, and so no label of their own",
                f"{self._untyped:,}",
            )
        if (
            settings.rival_weight
            and self.size
            and not any(len(o) > 1 for o in self._namesakes.values())
        ):
            raise InputError("--rival-weight needs entities that share a name or an alias")
        if settings.dev:
            extra.append(Source(settings.dev, "marked", settings.reading))
            self.development = [
                e for _, group in self._groups(extra[-1], reject) for e in self._scored(group)
            ]
        if not self.size:
            raise InputError(
                "there is nothing to train on: a row needs `types` or `categories`, "
                "or a `gold` entity that has them in --entities, or else a --teacher"
            )
        self.checksum = storage.checksum_of(
            "".join(s.checksum() for s in self._sources + extra).encode()
        )

    def _scored(self, group: Group) -> Group:
        """A shallow model is scored against its teacher, and so needs no labels."""
        return [example for example in group if example.types or self._settings.layers]

    def vocabulary(self, known: Sequence[str] = ()) -> list[str]:
        """`known`, then the commonest labels. Parts of categories must be readable, and no twins."""
        usage, settings = Usage(self._categories), self._settings
        types, keys, exact = list(known), {twin_key(name) for name in known}, set(known)
        for name, count in sorted(self.counts.items(), key=lambda pair: (-pair[1], pair[0])):
            if len(types) >= len(known) + settings.max_types or count < settings.min_count:
                break
            is_new = name not in exact and twin_key(name) not in keys
            if is_new and (name in self._listed or usage.is_readable(name)):
                types.append(name)
                keys.add(twin_key(name))
        return types

    def rival(self, example: Example, rng: random.Random) -> Entity | None:
        """Another entity that goes by the mention's name."""
        if example.gold is None or not isinstance(example.item, Mention):
            return None
        others = [
            e for e in self._namesakes.get(form_of(example.item.words), ()) if e is not example.gold
        ]
        return rng.choice(others) if others else None

    def batches(self, epoch: int) -> Iterator[list[Example]]:
        """Shuffled, but with texts of a length together, to spare padding."""
        rng, size = random.Random(f"{self._settings.seed} {epoch}"), self._settings.batch_size
        groups = _shuffled(self._interleaved(rng), rng)
        rows_a_pool = max(1, _SORTED_BATCHES * size * sum(self._rows) // self.size)
        while pool := list(islice(groups, rows_a_pool)):
            examples = [example for group in sorted(pool, key=_length) for example in group]
            batches = [examples[at : at + size] for at in range(0, len(examples), size)]
            rng.shuffle(batches)
            yield from batches

    def _interleaved(self, rng: random.Random) -> Iterator[Group]:
        skip = (lambda bad: None) if self._settings.skip_bad else None
        streams = [
            (g for held, g in self._groups(source, skip) if not held) for source in self._sources
        ]
        left = list(self._rows)
        while any(left):
            (at,) = rng.choices(range(len(left)), left)
            left[at] -= 1
            if (group := next(streams[at], None)) is None:
                raise InputError(f"{Path(self._sources[at].path)} has changed during training")
            yield group

    def _groups(self, source: Source, reject: Reject | None) -> Iterator[tuple[bool, Group]]:
        examples: Group = []

        def check(row: Row) -> None:
            examples[:] = [self._example(*pair) for pair in zip(row.items, row.labels, strict=True)]

        for record, _ in valid_rows(source.records(), source.parser, reject, check):
            if group := [example for example in examples if example.types or self._has_teacher]:
                item = group[0].item
                own = item.name if isinstance(item, Entity) else item.text
                page = record.cells.get("page") or own
                yield self._settings.dev is None and is_held_out(str(page)), group

    def _example(self, item: Item, fields: Fields) -> Example:
        gold, types = self._entities.get(as_text("gold", fields.get("gold")).strip(), (None, ()))
        types = self._types(fields) or types
        self._untyped += bool(fields.get("gold")) and not types
        return Example(item, types, gold)

    def _types(self, fields: Fields) -> tuple[str, ...]:
        self._categories.update(labels.categories(fields))
        self._listed.update(labels.listed_types(fields))
        return tuple(labels.type_names(fields))

    def _read_entities(self, source: Source, reject: Reject | None) -> None:
        checked = valid_rows(
            source.records(), source.parser, reject, lambda row: self._types(row.labels[0])
        )
        for _, row in checked:
            (entity,) = row.items
            assert isinstance(entity, Entity)
            self._entities[entity.id] = entity, self._types(row.labels[0])
            if self._settings.rival_weight:
                for key in dict.fromkeys(
                    map(form_of, [entity.name.split(" (")[0], *entity.aliases])
                ):
                    self._namesakes[key].append(entity)


def _length(group: Group) -> int:
    item = group[0].item
    return len(item.description if isinstance(item, Entity) else item.text)


def _shuffled(groups: Iterable[Group], rng: random.Random) -> Iterator[Group]:
    waiting: list[Group] = []
    for group in groups:
        if len(waiting) < _SHUFFLED_ROWS:
            waiting.append(group)
        else:
            at = rng.randrange(len(waiting))
            yield waiting[at]
            waiting[at] = group
    rng.shuffle(waiting)
    yield from waiting
