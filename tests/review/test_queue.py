import os

import pytest
from support import EXAMPLES, read_jsonl, write_jsonl

from typevec import Decisions, Linker
from typevec.errors import InputError
from typevec.files.memory import as_rows
from typevec.review.journal import ChangedElsewhere, Journal
from typevec.review.queue import Review

NAMES = [{"name": name} for name in ("Siemens", "Mercury", "Amazon", "Mercury", "Dallas")]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "decisions.jsonl"


@pytest.fixture
def opened(encoder, index, file):
    return lambda rows=NAMES: Review(Linker(encoder, index), as_rows(rows, "link"), Journal(file))


def case(review, name):
    return review.page(find=name)["case"]["case"]


def test_the_most_doubtful_come_first_and_skipped_ones_come_again(opened):
    review = opened()
    listed = review.page()["neighbours"]
    assert sorted(own["rows"] for own in listed) == [1, 1, 1, 2]
    assert listed == sorted(listed, key=lambda own: own["confidence"])
    ids = [own["case"] for own in listed]
    review.decide(ids[1], None)

    def step(at, by):
        return ids.index(review.page(at=ids[at], step=by)["case"]["case"])

    assert [step(0, 1), step(1, 1), step(3, 1), step(2, -1), step(1, 0)] == [2, 2, 0, 0, 1]
    assert opened([]).page()["case"] is None


def test_the_file_has_a_row_for_each_decision(opened, file):
    review = opened()
    mercury, amazon = case(review, "merc"), case(review, "amazon")
    for own, gold in [(mercury, None), (amazon, "amazon-river"), *[(mercury, "queen-band")] * 2]:
        review.decide(own, gold)
    assert [row["gold"] for row in read_jsonl(file)] == ["amazon-river", "queen-band"]
    review = opened()
    assert review.progress()["rows_decided"] == 3
    assert review.page("decided")["case"]["candidates"][-1]["id"] == "queen-band"
    for own in (mercury, amazon, amazon):
        review.undo(own)
    assert file.read_bytes() == b"" and not len(Decisions.load(file))


def test_a_failed_write_changes_nothing(opened, file, monkeypatch):
    review = opened()
    review.decide(case(review, "Dallas"), "dallas")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: os.close(-1))
        with pytest.raises(OSError):
            review.decide(case(review, "Amazon"), None)
    review.decide(case(review, "Amazon"), "amazon-river")
    assert [row["gold"] for row in read_jsonl(file)] == ["dallas", "amazon-river"]
    opened().decide(siemens := case(review, "Siemens"), "siemens")
    with pytest.raises(ChangedElsewhere):
        review.decide(siemens, None)
    assert len(read_jsonl(file)) == 3


def test_rows_that_others_wrote_are_kept(opened, file):
    spans = [{"mention": "Dallas", "gold": "cowboys"}, {"mention": "Spain", "gold": "spain"}]
    document = {"text": "Dallas played in Spain.", "mentions": spans, "by": "me"}
    others = [{"name": "Elsewhere", "gold": "who"}, {"name": "Amazon", "gold": "gone"}]
    file.write_text(write_jsonl(file, [document, *others]).read_text().strip())
    review = opened([document, *NAMES])
    assert review.progress()["gone"] == 1
    review.decide(case(review, "Amazon"), "amazon-river")
    review.undo(review.page("decided", "Dallas")["case"]["case"])
    del spans[0]["gold"]
    assert read_jsonl(file)[:2] == [document, others[0]] and len(read_jsonl(file)) == 3


def test_a_decision_in_a_long_text_keeps_an_excerpt(opened, file, encoder, index):
    text = "It rained all day, and the next. " * 700 + "Then came the wet season."
    review = opened([{"text": text, "mention": "wet season"}])
    review.decide(case(review, "wet"), "brazil")
    assert file.stat().st_size < 5000 and opened([text]).progress()["decided"] == 1
    links = Linker(encoder, index, decisions=file).link([text, f"So. {text}"])
    assert [(link.id, link.mention) for link in links if link.decided] == [("0", "wet season")]


def test_a_mentions_own_candidates_can_be_chosen(opened, tmp_path):
    review = opened([{"name": "Acme", "candidates": [{"id": "a", "name": "Acme Ltd"}, "siemens"]}])
    assert {own["id"] for own in review.page()["case"]["candidates"]} == {"a", "siemens"}
    review.decide(case(review, "Acme"), "a")
    review.export(tmp_path / "out.jsonl")
    assert [(r["entity"], r["decided"]) for r in read_jsonl(tmp_path / "out.jsonl")] == [
        ("a", True)
    ]


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ("rows.jsonl --decisions rows.jsonl", 1, "is an input"),
        ("rows.jsonl --decisions rows.csv", 1, "JSON Lines"),
        ("rows.jsonl --decisions rows.jsonl/d.jsonl", 1, "cannot be written"),
        ("rows.jsonl --decisions other.jsonl", 1, "no file of decisions"),
        ("rows.jsonl --match state", 1, "no column 'state'"),
        (". --decisions d.jsonl", 2, "would hold"),
        ("*.jsonl", 2, "give --decisions"),
        ("rows.jsonl --host 0.0.0.0", 2, "TYPEVEC_API_KEY"),
    ],
)
def test_what_review_refuses(cli, arguments, status, message):
    for name in ("rows.jsonl", "other.jsonl"):
        write_jsonl(name, NAMES)
    options = "--kb", EXAMPLES / "entities.jsonl", "--port", 0
    assert message in cli("review", *arguments.split(), *options, status=status).stderr


def test_damage_before_the_last_line_is_an_error(file):
    file.write_text('{"name": "A", "go\n{"name": "B", "gold": null}\n')
    with pytest.raises(InputError, match="row 1: broken JSON"):
        Journal(file)
