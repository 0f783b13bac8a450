"""`nlp.add_pipe("typevec")`: links `doc.ents`, and gives each its types."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import filter_spans, minibatch

from typevec.embedding.encoder import ModelOptions
from typevec.files.results import with_keys
from typevec.files.rows import Row
from typevec.jobs.building import KnowledgeBase, open_linker
from typevec.linking.linker import Linker
from typevec.linking.links import to_links
from typevec.model.folder import BUILT_IN
from typevec.model.rules import Rules
from typevec.records import Mention, is_blank
from typevec.support import storage
from typevec.support.storage import StrPath

_DEFAULTS = {"kb": None, "model": None, "device": "auto", "precision": "auto", "rules": None}
LABEL = "NAME"
_NUMERIC = ["CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"]


@dataclass(frozen=True)
class Places:
    """Where the component's files are. `model` may be a hub name."""

    kb: str | None
    model: str | None
    rules: str | None

    def absolute(self) -> "Places":
        own = (str(Path(p).resolve()) if p and Path(p).exists() else p for p in astuple(self))
        return Places(*own)


class TypevecComponent:
    """Sets `kb_id_` (empty for NIL), and on `span._`: `types`, `link_confidence`, `link_candidates`.

    With `find_names` it sets `doc.ents` itself. By default it does so where nothing before it has.

    It opens its files on first use, since a saved pipeline says where they are only after that
    pipeline's components have been made.
    """

    def __init__(
        self,
        places: Places,
        models: ModelOptions,
        min_confidence: float | None,
        top_types: int,
        skip_labels: Iterable[str],
        find_names: bool | None = None,
    ) -> None:
        self._find_names = find_names
        self._places, self._models, self._min_confidence = places.absolute(), models, min_confidence
        self._top_types, self._skipped = top_types, set(skip_labels)
        for name in ("types", "link_confidence", "link_candidates"):
            if not Span.has_extension(name):
                Span.set_extension(name, default=None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the files for itself."""
        settings = (
            self._models,
            self._min_confidence,
            self._top_types,
            self._skipped,
            self._find_names,
        )
        return type(self), (self._places, *settings)

    @cached_property
    def linker(self) -> Linker:
        kb, model, rules = astuple(self._places)
        models = replace(self._models, model=model, rules=Rules.load(rules) if rules else None)
        known = KnowledgeBase(Path(kb)) if kb else None
        with open_linker(known, models, min_confidence=self._min_confidence) as linker:
            return linker

    def to_disk(self, path: StrPath, exclude: Iterable[str] = ()) -> None:
        """Store the index, the rules and any model but the built-in one in the pipeline's folder."""
        folder, linker = Path(path), self.linker
        folder.mkdir(parents=True, exist_ok=True)
        if linker.has_index:
            linker.index.save(folder / "kb")
        model = linker.encoder.model.folder
        sources = {"model": None if model == BUILT_IN else model, "rules.toml": self._places.rules}
        for name, source in sources.items():
            if source and Path(source).resolve() == (folder / name).resolve():
                continue
            storage.remove(folder / name)
            if source:
                with storage.atomic(folder / name) as scratch:
                    (shutil.copytree if name == "model" else shutil.copyfile)(source, scratch)

    def from_disk(self, path: StrPath, exclude: Iterable[str] = ()) -> "TypevecComponent":
        names = {"kb": "kb", "model": "model", "rules": "rules.toml"}
        stored = {
            k: str(Path(path, name)) for k, name in names.items() if Path(path, name).exists()
        }
        self._places = replace(self._places, **stored).absolute()
        self.__dict__.pop("linker", None)
        return self

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 256) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):
            self._set_entities([doc for doc in batch if self._finds_in(doc)])
            spans = [
                [e for e in doc.ents if e.label_ not in self._skipped and not is_blank(e.text)]
                for doc in batch
            ]
            rows = []
            for at, (doc, own) in enumerate(zip(batch, spans, strict=True)):
                text = doc.text  # spaCy joins it anew on each use
                mentions = [Mention(text, span.start_char, span.end_char) for span in own]
                rows.append(Row(str(at), "spans", mentions, sender=at))
            self._annotate(rows, iter([span for own in spans for span in own]))
            yield from batch

    def _finds_in(self, doc: Doc) -> bool:
        return not doc.has_annotation("ENT_IOB") if self._find_names is None else self._find_names

    def _set_entities(self, docs: list[Doc]) -> None:
        found: list[list[Span]] = [[] for _ in docs]
        rows = (Row(str(at), "plain", [], text=doc.text) for at, doc in enumerate(docs))
        for row in self.linker.with_names(rows):
            doc, own = docs[int(row.id)], [m for m in row.items if isinstance(m, Mention)]
            spans = (doc.char_span(m.start, m.end, LABEL, alignment_mode="expand") for m in own)
            found[int(row.id)] += filter(None, spans)
        for doc, own_spans in zip(docs, found, strict=True):
            doc.ents = filter_spans(own_spans)

    def _annotate(self, rows: list[Row], spans: Iterator[Span]) -> None:
        linker = self.linker
        if not linker.has_index:
            vectors = linker.encoder.embed(item for row in rows for item in row.items)
            for at, span in enumerate(spans):
                span._.types = dict(vectors.top(at, self._top_types))
            return
        for batch in linker.batches(rows, replace(linker.options, explain=True)):
            table = with_keys(batch.rows, linker.table(batch, linker.options), {})
            for at, link in enumerate(to_links(table)):
                span = next(spans)
                for token in span:
                    token.ent_kb_id_ = link.entity or ""
                span.kb_id_ = link.entity or ""  # extensions are stored under it, so it comes first
                span._.types = dict(batch.types.top(at, self._top_types))
                span._.link_confidence = link.confidence
                span._.link_candidates = [[c.entity, c.confidence] for c in link.candidates]


@Language.factory(
    "typevec",
    default_config={
        **_DEFAULTS,
        "min_confidence": None,
        "top_types": 10,
        "skip_labels": _NUMERIC,
        "find_names": None,
    },
    assigns=["doc.ents", "token.ent_kb_id"],
)
def make_component(
    nlp: Language,
    name: str,
    kb: str | None,
    model: str | None,
    device: str,
    precision: str,
    rules: str | None,
    min_confidence: float | None,
    top_types: int,
    skip_labels: list[str],
    find_names: bool | None,
) -> Any:
    models = ModelOptions(device=device, precision=precision)
    return TypevecComponent(
        Places(kb, model, rules), models, min_confidence, top_types, skip_labels, find_names
    )
