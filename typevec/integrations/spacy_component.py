"""`nlp.add_pipe("typevec")`: links `doc.ents`, and gives each its types."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import minibatch

from typevec.embedding.encoder import ModelOptions
from typevec.files.rows import Row
from typevec.jobs.building import open_linker
from typevec.linking.links import to_links
from typevec.model.rules import Rules
from typevec.records import Mention, is_blank

_DEFAULTS = {"kb": None, "model": None, "device": "auto", "precision": "auto", "rules": None}
_NUMERIC = ["CARDINAL", "DATE", "MONEY", "ORDINAL", "PERCENT", "QUANTITY", "TIME"]


class TypevecComponent:
    """Sets `kb_id_` (empty for NIL), and on `span._`: `types`, `link_confidence`, `link_candidates`."""

    def __init__(
        self,
        kb: str | None,
        models: ModelOptions,
        min_confidence: float | None,
        top_types: int,
        skip_labels: Iterable[str],
    ) -> None:
        with open_linker(Path(kb) if kb else None, models, min_confidence=min_confidence) as linker:
            self.linker = linker
        self._top_types, self._skipped = top_types, set(skip_labels)
        for name in ("types", "link_confidence", "link_candidates"):
            if not Span.has_extension(name):
                Span.set_extension(name, default=None)

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 256) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):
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

    def _annotate(self, rows: list[Row], spans: Iterator[Span]) -> None:
        linker = self.linker
        if not linker.has_index:
            vectors = linker.encoder.embed(item for row in rows for item in row.items)
            for at, span in enumerate(spans):
                span._.types = dict(vectors.top(at, self._top_types))
            return
        for chunk, evidence in linker.evidence(rows):
            for at, link in enumerate(to_links(linker.table(chunk, evidence, linker.options))):
                span = next(spans)
                for token in span:
                    token.ent_kb_id_ = link.entity or ""
                span.kb_id_ = link.entity or ""  # extensions are stored under it, so it comes first
                span._.types = dict(evidence.types.top(at, self._top_types))
                span._.link_confidence = link.confidence
                span._.link_candidates = [[c.entity, c.confidence] for c in link.candidates]


@Language.factory(
    "typevec",
    default_config={**_DEFAULTS, "min_confidence": None, "top_types": 10, "skip_labels": _NUMERIC},
    requires=["doc.ents"],
    assigns=["token.ent_kb_id"],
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
) -> Any:
    models = ModelOptions(
        model, None, device, precision, rules=Rules.load(rules) if rules else None
    )
    return TypevecComponent(kb, models, min_confidence, top_types, skip_labels)
