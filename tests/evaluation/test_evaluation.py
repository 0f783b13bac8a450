import json
import random
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, cosines, dense, mention_rows, read_jsonl, sentence, write_jsonl

from typevec import Entity, Mask, Mention
from typevec.evaluation import figures
from typevec.evaluation.coreference import best_threshold

ENTITIES = EXAMPLES / "entities.jsonl"


def test_an_interval_is_as_wide_as_theory_says():
    figure = figures.accuracy(np.arange(2000) < 1400)
    half = 1.96 * (0.7 * 0.3 / 2000) ** 0.5
    assert (figure.value, figure.low, figure.high) == pytest.approx(
        (0.7, 0.7 - half, 0.7 + half), abs=0.003
    )


def test_typing_as_the_paper_computes_it(cli, tiny, tiny_model):
    rng, rows = random.Random(0), mention_rows(30)
    precisions, recalls = [], []
    for row, own in zip(rows, dense(tiny, [Mention(**row) for row in rows]), strict=True):
        gold, predicted = set(rng.sample(range(200), 9)), {own.argmax(), *np.flatnonzero(own > 0.5)}
        row["types"] = [*(f"type {t}" for t in gold), "unknown"]
        precisions.append(len(gold & predicted) / len(predicted))
        recalls.append(len(gold & predicted) / len(gold))
    command = (
        "evaluate",
        "typing",
        write_jsonl("in.jsonl", rows),
        "--model",
        tiny_model,
        "--precision",
        "fp32",
    )
    found, p, r = json.loads(cli(*command, "--json").stdout), np.mean(precisions), np.mean(recalls)
    assert [found[k] for k in ("precision", "recall", "f1")] == pytest.approx(
        [p, r, 2 * p * r / (p + r)], abs=1e-5
    )
    assert found["labels_in_vocabulary"] == 0.9 and "95% interval" in cli(*command).stdout


def test_linking_figures_and_errors(cli):
    rows = [
        {"name": "Seattle", "gold": "seattle"},  # right
        {"name": "Siemens", "gold": "a company that is not listed"},  # a false link
        {"name": "Hartwell Joinery", "gold": None},  # a true NIL
        {"name": "Xqzzy Vvv", "gold": "who"},  # a false NIL
        {"name": "Siemens AG", "gold": "siemens"},  # right, though no exact name
    ]
    command = ("evaluate", "linking", write_jsonl("in.jsonl", rows), "--kb", ENTITIES, "--json")
    found = json.loads(cli(*command, "--errors", "errors.jsonl").stdout)
    names = "accuracy most_frequent_accuracy nil_precision nil_recall gold_not_in_kb candidate_recall".split()
    assert [found[name] for name in names] == pytest.approx(
        [3 / 5, 2 / 5, 1 / 2, 1 / 2, 1, 2 / 3], abs=1e-5
    )
    misses = read_jsonl(Path("errors.jsonl"))
    assert [(miss["id"], miss["entity"]) for miss in misses] == [("1", "siemens"), ("3", None)]
    assert misses[0]["types"] and misses[0]["candidates"][0]["shared_types"]


def test_each_rule_is_told_what_it_fixed_and_broke(cli):
    candidates = [
        {"name": "A", "description": "A river in Peru."},
        {"name": "B", "description": "A company."},
    ]
    rows = [
        {"mention": "Nile", "text": "The Nile flows north.", "candidates": candidates, "gold": g}
        for g in "ABC"
    ]
    (kept,) = read_jsonl(cli("types", rows[0]["text"], "--mention", "Nile", "--top", 128).stdout)
    settings = ", ".join(
        f"{json.dumps(t, ensure_ascii=False)} = 0" for t in kept["types"] if t != "company"
    )
    Path("rules.toml").write_text(
        f"[[rule]]\nmention = 'nile'\nset = {{ {settings}, company = 1 }}\n"
    )
    command = (
        "evaluate",
        "linking",
        write_jsonl("in.jsonl", rows),
        "--rules",
        "rules.toml",
        "--cosine-only",
    )
    found = json.loads(cli(*command, "--json").stdout)
    (effect,) = found["rules"]
    assert (effect["fired"], effect["fixed"][0]["id"], effect["broke"][0]["id"]) == (3, "1", "0")
    assert (
        found["accuracy"] == pytest.approx(1 / 3, abs=1e-5)
        and "1: Nile → B" in cli(*command).stdout
    )


def test_coreference(cli, tiny, tiny_model):
    rows = mention_rows(40)
    vectors = tiny.embed([Mention(**row) for row in rows]).to_numpy()
    own = np.diag(cosines(vectors[0::2], vectors[1::2]))
    labels = own > np.median(own)
    pairs = [
        {"first": a, "second": b, "label": bool(y)}
        for a, b, y in zip(rows[0::2], rows[1::2], labels, strict=True)
    ]
    model = ("--model", tiny_model, "--precision", "fp32", "--top-k", 16, "--json")
    found = json.loads(
        cli(
            "evaluate", "coreference", write_jsonl("p.jsonl", pairs), "--dev", "p.jsonl", *model
        ).stdout
    )
    assert found["accuracy"] == pytest.approx(((own > 0.5) == labels).mean())
    assert found["accuracy_at_best_threshold"] == 1
    assert best_threshold(
        np.array([0.1, 0.2, 0.2, 0.6, 0.8]), np.array([0, 1, 0, 0, 1], bool)
    ) == pytest.approx(0.7)


def test_reduce_finds_the_types_that_decide(cli, tiny, tiny_model):
    """The labels come from ten of the model's types, so a mask should favour those."""
    rng, rows = random.Random(0), mention_rows(600)
    vectors = tiny.embed([Mention(**row) for row in rows], top_k=128).to_numpy()
    telling = np.argsort(-vectors.std(axis=0))[:40:4]
    dots = (vectors[0::2] * vectors[1::2])[:, telling].sum(axis=1)
    pairs = [
        {"first": a, "second": b, "label": int(d > np.median(dots))}
        for a, b, d in zip(rows[0::2], rows[1::2], dots, strict=True)
    ]
    model = ("--model", tiny_model, "--precision", "fp32")
    cli("reduce", write_jsonl("pairs.jsonl", pairs), "--keep", 15, "-o", "dot.tsv", *model)
    weights = Mask.load("dot.tsv").weights
    assert len(weights) <= 15 and max(weights.values()) == 1
    assert sum(f"type {t}" in weights for t in telling) >= 6

    entities = [Entity(sentence(rng, 2), id=str(number)) for number in range(60)]
    scores = cosines(
        vectors[:, telling], tiny.embed(entities, top_k=128).to_numpy()[:, telling] + 1e-9
    )
    for row, own in zip(rows, scores, strict=True):
        offered = rng.sample(range(60), 5)
        row["candidates"] = [{"id": at, "name": entities[at].name} for at in offered]
        row["gold"] = max(offered, key=own.__getitem__)
    cli("reduce", write_jsonl("train.jsonl", rows[:400]), "--keep", 40, "-o", "cosine.tsv", *model)
    command = (
        "evaluate",
        "linking",
        write_jsonl("test.jsonl", rows[400:]),
        "--cosine-only",
        "--json",
        *model,
    )
    whole, masked = (
        json.loads(cli(*command, *mask).stdout)["accuracy"]
        for mask in ([], ["--mask", "cosine.tsv"])
    )
    assert len(Mask.load("cosine.tsv").weights) == 40 and masked > whole
