import json
import random
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import f1_score

from typevec import Entity, Mention
from typevec.errors import InputError
from typevec.evaluation import figures
from typevec.evaluation.coreference import read_pairs
from typevec.evaluation.enteval import TASKS, evaluate_enteval

ANIMALS, METALS = ["cat", "dog", "fox", "owl"], ["tin", "zinc", "iron", "gold"]


def write_task(folder, task, *texts):
    """One text for all of the task's files, or one for each."""
    paths = TASKS[task][0]
    for path, text in zip(paths, texts * (len(paths) // len(texts)), strict=True):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, "utf-8")


def write_enteval(folder):
    """Each task is solved by knowing whether a word is an animal or a metal."""
    rng, words = random.Random(0), ANIMALS + METALS

    def unlike(word):
        return METALS if word in ANIMALS else ANIMALS

    def example(task):
        a, b = rng.choices(words, k=2)
        same, twin = int(b not in unlike(a)), rng.choice(unlike(unlike(a)[0]))
        offered, answer = rng.sample(unlike(a), 3), rng.randrange(4)
        rare = [f"X\ta {w}" for w in [*offered[:answer], twin, *offered[answer:]]]
        return {
            "ET": f"a b {a} c\t2\t3\t{'animal' if a in ANIMALS else 'metal'}\tthing",
            "CAP": f"the {a}\t1\t2\n{b} it\t0\t1\n{same}\n",
            "EFP": f"{int(a in ANIMALS)}\tone {a} here\t0\t1",
            "CP": f"{same}\t0\t1\t2\t3\t{a} and {b}",
            "NED CoNLL-YAGO": f"1\t2\tthe {a}\t-\t0.4|||X|||a {twin}\t0.6|||Y|||a {offered[0]}",
            "NED Rare": "\n".join([f"Look .\tThis **blank** is a {a}", *rare, f"{answer}\n"]),
            "ERT": f"r{same}{a in ANIMALS}\tX\tY\ta {a}\ta {b}",
            "ESR KORE": f"@@\tX\ta {a}\n@\tY\ta {twin}\n@\tZ\ta {offered[0]}",
            "ESR": f"{same * 90.5}\tX\tY\ta {a}\ta {b}",
        }.get(task) or example(task.split()[0])

    for task, (paths, *_) in TASKS.items():
        write_task(folder, task, *("".join(example(task) + "\n" for _ in range(60)) for _ in paths))


def kinds(items):
    texts = [
        i.description if isinstance(i, Entity) else i.text if i.words == "X" else i.words
        for i in items
    ]
    return np.array(
        [
            [any(word in own for word in text.split()) for own in (ANIMALS, METALS)]
            for text in texts
        ],
        float,
    )


def constant(items):
    return np.ones((len(items), 2))


def items_shown(folder, **options):
    shown = []

    def embed(items):
        shown.extend(items)
        return np.random.default_rng(0).random((len(items), 2))

    evaluate_enteval(folder, embed, **options)
    return shown


@pytest.mark.parametrize("embed", [kinds, lambda items: sparse.csr_matrix(kinds(items))])
def test_every_task_is_solved_by_vectors_that_hold_the_answer(embed, tmp_path):
    write_enteval(tmp_path)
    report = evaluate_enteval(tmp_path, embed)
    assert {name: report[name] for name in TASKS} == pytest.approx(dict.fromkeys(TASKS, 1))


def test_the_order_of_candidates_leaks_nothing(tmp_path):
    write_enteval(tmp_path)
    for path in tmp_path.glob("conll-yago/*"):
        path.write_text(path.read_text().replace("0.6|||", "0.4|||"))
    report = evaluate_enteval(tmp_path, constant, ["ned"])
    assert (report["NED CoNLL-YAGO"], report["NED Rare"]) == (0.5, 0.25)


def test_typing_is_scored_by_micro_f1(tmp_path):
    learnt = "cat\t0\t1\tanimal\n" * 20 + "tin\t0\t1\tmetal\tore\tsolid\n" * 20
    tested = "cat\t0\t1\tanimal\ntin\t0\t1\tmetal\tcan\tfoil\tcup\tbox\nair\t0\t1\tanimal\n"
    write_task(tmp_path, "ET", *[learnt + "air\t0\t1\n" * 20] * 2, tested)
    # The cat gets 1 label, the tin 3, and the air none. Of those 4, 2 are among the 7 gold ones.
    precision, recall = 2 / 4, 2 / 7
    assert evaluate_enteval(tmp_path, kinds)["ET"] == pytest.approx(
        2 * precision * recall / (precision + recall)
    )


def test_micro_f1_is_scikit_learns():
    rng = np.random.default_rng(0)
    gold, predicted = rng.random((2, 50, 12)) < rng.random((50, 1))
    drawn = rng.integers(3, size=50)
    counts = (own.sum(axis=1) for own in (gold & predicted, predicted, gold))
    assert figures.micro_f1(*counts, drawn) == pytest.approx(
        f1_score(gold.repeat(drawn, axis=0).ravel(), predicted.repeat(drawn, axis=0).ravel())
    )


def test_each_name_goes_into_the_blank_of_the_first_sentence_with_one(tmp_path):
    text = "Hello .\tWe saw  **blank** today .\tThen **blank** left ."
    write_task(tmp_path, "NED Rare", f"{text}\nNew York\ta\nRome\tb\nOslo\tc\nBern\td\n1\n\n")
    assert [item for item in items_shown(tmp_path) if isinstance(item, Mention)] == [
        Mention("We saw New York today .", 7, 15),
        Mention("We saw Rome today .", 7, 11),
        Mention("We saw Oslo today .", 7, 11),
        Mention("We saw Bern today .", 7, 11),
    ]


def test_a_long_sentence_is_cut_to_300_words_around_its_blank(tmp_path):
    words = [str(number) for number in range(500)]
    words[200] = "**blank**"
    write_task(tmp_path, "NED Rare", " ".join(words) + "\nA\ta\nB\tb\nC\tc\nD\td\n0\n")
    mention = items_shown(tmp_path)[0]
    kept = mention.text.split()
    assert (mention.words, kept[0], kept[-1], len(kept)) == ("A", "50", "349", 300)


def test_a_claim_is_embedded_whole(tmp_path):
    write_task(tmp_path, "EFP", "1\tRome is in Italy .\t0\t1\n0\tOslo is hot\t0\t0\n")
    assert [item.words for item in items_shown(tmp_path)] == ["Rome is in Italy .", "Oslo is hot"]


def test_any_run_of_whitespace_parts_two_words(tmp_path):
    write_task(tmp_path, "CAP same", " a  b\xa0c d\t2\t4\nx\u2009y z \t1\t2\n1\n")
    (pair,) = read_pairs(tmp_path)
    assert pair.items == (Mention("a b c d", 4, 7), Mention("x y z", 2, 3))


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("ERT", "r\tNew York\tRome\ta port\t\ns\tRome\tNew York\t\ta port\n"),
        ("ESR similarity", "1\tNew York\tRome\ta port\t\n2\tRome\tRome\t\t\n"),
        ("ESR KORE", "@@\tNew York\ta port\n@\tRome\t\n@\tNew York\ta port\n"),
        ("NED CoNLL-YAGO", "0\t1\tit\t-\t0.5|||New_York|||a port\t0.5|||Rome|||\n"),
        ("NED Rare", "**blank**\nNew York\ta port\nRome\t\nRome\t\nRome\t\n0\n"),
    ],
)
def test_a_described_entity_is_shown_without_its_name(task, text, tmp_path):
    def entities(**options):
        shown = items_shown(tmp_path, **options)
        return {(e.id, e.name, e.description) for e in shown if isinstance(e, Entity)}

    write_task(tmp_path, task, text)
    bare = ("Rome", "Rome", "")
    assert entities() == {("a port", "a port", "a port"), bare}
    assert entities(with_names=True) == {("New York", "New York", "a port"), bare}


def test_a_description_may_be_longer_than_a_name(tmp_path):
    long = "a cat " * 5000
    write_task(tmp_path, "ESR similarity", f"2\tX\tY\t{long}\ta dog\n1\tX\tZ\t{long}\ta tin\n")
    assert evaluate_enteval(tmp_path, kinds)["ESR similarity"] == pytest.approx(1)


def test_priors_are_added_as_they_stand(tmp_path):
    def row(gold, rival):
        return f"0\t1\tcat\t-\t{gold}|||X|||a dog\t{rival}|||Y|||a tin\n"

    # The probe favours the gold by more than 0.5 and less than 1. So it makes up a lag of 0.01,
    # and not one of 2. As shares of their sums, the lags would be 1 and 0.1, and the score 0.25.
    write_task(tmp_path, "NED CoNLL-YAGO", *[row(0, 0) * 30] * 2, row(0, 0.01) * 3 + row(9, 11))
    assert evaluate_enteval(tmp_path, kinds)["NED CoNLL-YAGO"] == 0.75


def test_the_command_line_shows_names_only_when_asked(cli, tmp_path):
    """The two relations differ in the names alone."""
    rows = "a\tSeattle\tParis\tone\tanother\n" * 10 + "b\tMozart\tParis\tone\tanother\n" * 10
    write_task(tmp_path, "ERT", rows)
    command = ("evaluate", "enteval", ".", "--json")
    found = [json.loads(cli(*command, *more).stdout)["ERT"] for more in ([], ["--with-names"])]
    assert found == [0.5, 1]


def test_from_the_command_line_and_with_a_bad_row(cli, tmp_path):
    write_enteval(tmp_path)
    found = json.loads(cli("evaluate", "enteval", ".", "--task", "efp", "--json").stdout)
    assert found["EFP"] > 0.9 and "ET" not in found
    assert json.loads(cli("evaluate", "coreference", ".", "--json").stdout)["pairs"] == 120
    Path("ET/valid.txt").write_text("a b\t0\t1\tx\na b\t1\t9\tx\n")
    with pytest.raises(InputError, match="valid.txt, row 2: tokens 1 to 9"):
        evaluate_enteval(tmp_path, kinds)
