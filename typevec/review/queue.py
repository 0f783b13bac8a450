"""A review: an input's cases in order of doubt, and the decisions on them."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.errors import InputError, TypevecError
from typevec.files.results import nested_rows, with_ranks
from typevec.files.rows import Row
from typevec.files.writers import write_tables
from typevec.linking.calibration import FEWEST_LABELS, calibrate
from typevec.linking.decisions import Decisions, alone
from typevec.linking.linker import Linker
from typevec.records import SURE, as_candidates
from typevec.review.cases import CANDIDATES, Cases, Progress, link_all
from typevec.review.entities import Entities, Json
from typevec.review.journal import Journal
from typevec.review.rows import described

View = Literal["doubt", "stake", "decided"]

_BEFORE, _LISTED, _LATELY = 20, 60, 50


class Review:
    """Threads may share one. `kept` has the columns of the rows that an export gives back."""

    def __init__(
        self,
        linker: Linker,
        rows: Iterable[Row],
        journal: Journal,
        kept: Mapping[str, pa.DataType] | None = None,
        progress: Progress = lambda done: None,
    ) -> None:
        self.linker, self.journal, self._kept = linker, journal, kept or {}
        self.entities = Entities(linker.index, [*linker.index.catalogue.attributes])
        self._columns = [match.column for match in linker.options.matches]
        self._lock, self._refit = threading.RLock(), dict[str, Any](state="never")
        decisions = journal.decisions
        linker.check_options(replace(linker.options, decisions=decisions))
        found, links = link_all(linker, rows, decisions, progress)
        self.cases = Cases(found, self._columns)
        self._rank(links)
        self._golds: dict[int, str | None] = {}
        self._ages = np.full(len(self.cases), -1)  # of each decision
        self._gone = set[int]()  # cases whose decision names an entity that is no more
        labels = decisions.by_key(self._columns)
        for case in (case for case, key in enumerate(self.cases.keys) if key in labels):
            try:
                self._note(case, self._known(case, labels[self.cases.keys[case]]))
            except InputError:
                self._gone.add(case)

    def _rank(self, links: pa.Table) -> None:
        self._links, first = links, self.cases.first
        self._answers = links["entity"].take(first).to_numpy()
        self._confidence = links["confidence"].to_numpy()[first]
        at_stake = (1 - self._confidence) * self.cases.sizes  # wrong rows to be expected
        self._orders = {
            "doubt": np.lexsort((-self.cases.sizes, self._confidence)),
            "stake": np.argsort(-at_stake, kind="stable"),
        }

    def _known(self, case: int, gold: str | None) -> str | None:
        """The entity's own id, or None for NIL."""
        given = as_candidates(self.cases.mention(case).candidates or ())
        if gold is None or gold in (candidate.id for candidate in given):
            return gold
        if (rows := (catalogue := self.linker.index.catalogue).resolve([gold]))[0] >= 0:
            return catalogue.labels(rows, "id")[0]
        if gold.upper() != "NIL":
            raise InputError(f"the knowledge base has no entity with the id {gold!r:.80}")
        return None

    def _note(self, case: int, gold: str | None) -> None:
        self._golds[case], self._ages[case] = gold, self.journal.age(self.cases.keys[case])

    def _number(self, case: str) -> int:
        if case not in self.cases.numbers:
            raise InputError("that row is not in this review's input")
        return self.cases.numbers[case]

    def decide(self, case: str, gold: str | None) -> None:
        """Doing it twice does no harm, so a caller who got no answer may try again."""
        with self._lock:
            gold = self._known(number := self._number(case), gold)
            if self._golds.get(number, "") != gold:
                self.journal.decide(*self.cases[number], gold)
                self._note(number, gold)

    def undo(self, case: str) -> None:
        with self._lock:
            self.journal.undo(self.cases.keys[number := self._number(case)])
            self._golds.pop(number, None)
            self._ages[number] = -1

    def order(self, view: View = "doubt") -> np.ndarray:
        """All cases. The latest decision comes first among the `decided`."""
        return np.argsort(-self._ages, kind="stable") if view == "decided" else self._orders[view]

    def page(
        self, view: View = "doubt", find: str = "", at: str | None = None, step: int = 0
    ) -> Json:
        """The case `at`, or the view's next or last one by `step`, with its neighbours in the view.

        Past the end comes the start again, with the cases that were skipped.
        """
        with self._lock:
            order, is_listed = self.order(view), (self._ages >= 0) == (view == "decided")
            if find.strip():
                is_listed &= self.cases.holding(find.strip())
            places, case = np.flatnonzero(is_listed[order]), self.cases.numbers.get(at or "")
            here = 0 if case is None else int(np.flatnonzero(order == case)[0])
            place = int(places.searchsorted(here, "right" if step > 0 else "left"))
            if case is None or step:
                place = 0 if case is None else (place - (step < 0)) % max(1, len(places))
                case = int(order[places[place]]) if len(places) else None
            listed = order[places[max(0, place - _BEFORE) :][:_LISTED]].tolist()
            return {
                "progress": self.progress(),
                "listed": len(places),
                "neighbours": [*map(self._summary, listed)],
                "case": None if case is None else self._detail(case),
            }

    def progress(self) -> Json:
        """`rows` count every mention, and the others count cases."""
        is_open, sizes = self._ages < 0, self.cases.sizes
        decided = np.flatnonzero(~is_open)
        latest = decided[np.argsort(self._ages[decided])[-_LATELY:]].tolist()
        changed = [self._answers[case] != self._golds[case] for case in latest]
        return {
            "cases": len(self.cases),
            "decided": len(decided),
            "lately": len(changed),
            "changed_lately": sum(changed),
            "doubtful": int((is_open & (self._confidence < SURE)).sum()),
            "gone": len(self._gone - self._golds.keys()),
            "rows": int(sizes.sum()),
            "rows_decided": int(sizes[decided].sum()),
            "refit": self._refit | {"needs": FEWEST_LABELS},
        }

    def _summary(self, case: int) -> Json:
        decision = {"gold": self._golds[case]} if case in self._golds else {}
        return decision | {
            "case": self.cases.ids[case],
            "mention": self.cases.mention(case).words,
            "rows": int(self.cases.sizes[case]),
            "entity": self._answers[case],
            "confidence": float(self._confidence[case]),
        }

    def _detail(self, case: int) -> Json:
        found = self._links["candidates"][int(self.cases.first[case])].as_py()
        chances = {own["entity"]: own["confidence"] for own in found}
        if gold := self._golds.get(case):
            chances.setdefault(gold, None)
        mention = self.cases.mention(case)
        given = [own.entity for own in as_candidates(mention.candidates or ())]
        entities = self.entities.described([*chances], given, mention.words)
        return {
            **self._summary(case),
            **described(*self.cases[case], self.linker.options.matches, self.entities.attributes),
            "candidates": [own | {"confidence": chances[own["id"]]} for own in entities],
        }

    def explained(self, case: str) -> list[Json]:
        """Its candidates, as `explain` gives them."""
        row, item = self.cases[self._number(case)]
        tables = self.linker.link_rows([row], top=CANDIDATES, explain=True)
        return [own["candidates"] for table in tables for own in nested_rows(table)][item]

    def refit(self, run: Callable[[Callable[[], None]], object] = lambda work: work()) -> None:
        """Fit the ranker to the decisions, in memory, and link all rows again.

        `run` may do that in the background, while decisions go on. `progress` has the outcome.
        """
        with self._lock:
            if self._refit["state"] == "running":
                return
            self._refit, rows = {"state": "running", "done": 0}, self.journal.decisions.rows

        def work() -> None:
            outcome: Json = {"state": "failed", "error": "see the terminal"}
            try:
                figures = calibrate(self.linker, rows)
                if figures["installed"]:
                    self._link_again()
                outcome = figures | {"state": "done"}
            except TypevecError as error:
                outcome["error"] = str(error)
            finally:
                self._refit = outcome

        run(work)

    def _link_again(self) -> None:
        _, links = link_all(
            self.linker, self.cases.rows, Decisions(), lambda done: self._refit.update(done=done)
        )
        with self._lock:
            self._rank(links)

    def export(self, path: Path) -> None:
        """Write what `link` gives with these decisions. Only the decided rows are linked again."""
        with self._lock:
            links, decisions = self._links, self.journal.decisions
            decided = np.array(sorted(self._golds), np.int64)
        options = replace(self.linker.options, top=CANDIDATES, decisions=decisions)
        batches = self.linker.batches([alone(*self.cases[case]) for case in decided], options)
        answers = pa.concat_tables([self.linker.table(batch, options) for batch in batches])
        table, top = self.cases.table(links, decided, answers, self._kept), self.linker.options.top
        at = table.column_names.index("candidates")
        table = table.set_column(at, "candidates", pc.list_slice(table["candidates"], 0, top))
        write_tables(path, [with_ranks(table.replace_schema_metadata(), top)])
