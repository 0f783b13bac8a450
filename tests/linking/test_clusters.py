import random

import numpy as np
import pyarrow as pa
import pytest
from support import read_csv, read_jsonl, write_jsonl

from typevec import Index, TypevecError, cluster
from typevec.linking.linkage import average_linkage


def groups(labels):
    return sorted(
        sorted(at for at, own in enumerate(labels) if own == label) for label in {*labels}
    )


def test_spellings_of_one_name_are_one_cluster():
    names = [
        "Hartwell Joinery Ltd",
        "Vitamin A",
        "HARTWELL JOINERY",
        "Vitamin D",
        "Hartwel Joinery",
    ]
    names += ["South Sudan", "Sudan", "Hartwell Bakery"]
    assert groups(cluster(names)) == [[0, 2, 4], [1], [3], [5], [6], [7]]
    assert cluster([]) == [] and len(cluster(["Acme"])) == 1


def test_a_name_with_many_spellings_stays_whole():
    rng, things = random.Random(0), ["Northwind Traders International", "Contoso Pharmaceuticals"]
    names = []
    for at in range(120):
        name, cut = things[at % 2], rng.randrange(2, 20)
        names.append(
            name[:cut]
            + rng.choice(["", "e", name[cut] * 2])
            + name[cut + 1 :]
            + rng.choice(["", " Ltd"])
        )
    found = groups(cluster(names))
    assert all(len({at % 2 for at in own}) == 1 for own in found)
    assert sorted(map(len, found))[-2] >= 50


def test_unlike_names_are_not_chained():
    first, second = np.arange(5), np.arange(1, 6)
    found = average_linkage(
        6, first, second, np.array([2.0, 1.5, 2.0, 1.5, 2.0]), 0, lambda *_: True
    )
    assert groups(found.tolist()) == [[0, 1], [2, 3], [4, 5]]


def test_columns_keep_namesakes_apart():
    table = pa.table({"town": ["Portland"] * 4 + [None], "state": ["ME", "OR", None, "me", "ME"]})
    found = cluster(table, require="state", columns={"name": "town"})
    labels = found["cluster"].to_pylist()
    assert labels[0] == labels[3] != labels[1] and labels[4] is None
    assert found["state"].to_pylist() == table["state"].to_pylist()
    with pytest.raises(TypevecError, match="no name"):
        cluster([{"text": "A sentence."}])


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_nil_names_of_a_text_grow_the_catalogue(cli, index, kind):
    index.save("kb")
    texts = [
        f"{name} has bought a mill in Brazil."
        for name in ("Hartwell Joinery", "Hartwell Joinery Ltd")
    ]
    write_jsonl("texts.jsonl", [{"text": text} for text in texts])
    cli("link", "texts.jsonl", "--kb", "kb", "-o", f"links.{kind}")
    cli("cluster", f"links.{kind}", "--nil", "--entities", "new.jsonl", "-o", "groups.csv")
    (new,) = {row["cluster"] for row in read_csv("groups.csv")}
    cli("index", "add", "kb", "new.jsonl")
    assert [*Index.load("kb")[new].aliases] == ["Hartwell Joinery Ltd"]
    assert [
        row["entity"] for row in read_jsonl(cli("link", "texts.jsonl", "--kb", "kb").stdout)
    ] == [new, "brazil"] * 2


def test_a_run_of_near_values_is_no_chain():
    found = cluster([{"name": "Springfield", "mile": at} for at in range(400)], match="mile")
    assert max(own[-1] - own[0] for own in groups(found)) < 200
