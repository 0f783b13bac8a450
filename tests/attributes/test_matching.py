import datetime
import logging
import math
import random

import numpy as np
import pyarrow as pa
import pytest
from support import read_csv, read_jsonl, write_jsonl

from typevec import Candidate, Entity, Index, Linker, Mention, TypevecError
from typevec.attributes.columns import Column, Values
from typevec.attributes.values import as_counts, as_number
from typevec.linking.calibration import calibrate

TOWNS = """Name,ID,State,Population,URL,Same As,Secret
Green River,gr-wy,Wyoming,"11,825",https://example.org/wy,Q1|old-7,swordfish
Green River,gr-ut,Utah,847,,Q2,
Paris,paris-fr,France,2100000,,Q2,
Paris,paris-tx,TX,24000,,,
Provo,provo,Utah,,,,
"""


@pytest.fixture
def towns(cli, tmp_path):
    (tmp_path / "towns.csv").write_text(TOWNS)
    how = "--column", "popularity=Population", "--leave-out", "secret"
    built = cli("index", "build", "towns.csv", "-o", "kb", *how)
    assert "State, Population, url, same_as, popularity" in built.stderr
    assert "prior among namesakes, for the 4" in built.stderr
    return tmp_path / "kb"


@pytest.fixture
def linker_of(encoder):
    return lambda entities, **options: Linker(encoder, Index.build(entities, encoder), **options)


def weights(cells, ours, theirs):
    column = Column(pa.array(cells, pa.large_string()), np.arange(len(cells)))
    sides = (Values(pa.array(own), column.kind) for own in ([ours], theirs))
    return column.kind, column.compare(*sides, np.zeros(len(theirs), int), np.arange(len(theirs)))[
        0
    ]


def test_agreement_weighs_by_rarity():
    cells = ["TX"] * 900 + ["VT"] * 10 + ["UT"] * 90
    common, rare = (weights(cells, own, [own.lower()])[1][0] for own in ("TX", "VT"))
    assert (common, rare) == pytest.approx(
        (0.35 * math.log(1000 / 900), 0.35 * math.log(1000 / 10)), abs=0.1
    )
    assert weights(cells, "VT", ["UT"])[1][0] < -4 < weights(cells, "Vermont", ["UT"])[1][0] < 0


@pytest.mark.parametrize(
    ("kind", "write", "ours"),
    [
        ("numbers", lambda n: f"{n * 13.5:.2f}", "$6,750"),
        (
            "dates",
            lambda n: str(datetime.date(2000, 1, 1) + datetime.timedelta(n * 9)),
            "27 April 2012",
        ),
        (
            "dates",
            lambda n: str(datetime.date(2000, 1, 1) + datetime.timedelta(n * 9)),
            "4/27/2012",
        ),
        ("places", lambda n: f"{n / 20:.3f}, {n / 10:.3f}", "POINT(50 25)"),
    ],
)
def test_nearer_values_weigh_more(kind, write, ours):
    found, own = weights([*map(write, range(1000))], ours, [*map(write, (500, 502, 530, 990))])
    assert found == kind and own[0] > own[1] > own[2] > own[3] and own[1] > 0 > own[3]


def test_free_text_may_be_put_in_other_words():
    cells = [f"{n} {street} Street" for n in range(50) for street in ("Elm", "Harbour", "Mill")]
    _, own = weights(
        cells, "12 Harbor St.", ["12 Harbour Street", "40 Harbour Street", "7 Mill Street"]
    )
    assert own[0] > max(own[1], 0) > own[2]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,234", 1234),
        ("1.234,5", 1234.5),
        ("1.234.567", 1234567),
        ("0,125", 0.125),
        ("1.18e4", 11800),
        ("1 234.5", 1234.5),
        ("3,5", 3.5),
        ("00501", 501),
        ("−2", -2),
        ("12%", 12),
    ],
)
def test_numbers_as_they_are_written(text, number):
    assert as_number(text) == number


def test_a_sheet_is_matched_and_shown(cli, towns, tmp_path):
    rows = "name,Region\nGreen River,Utah\nGreen Rivr,wyoming\nGreen River,\nProvo,Wyoming\n"
    (tmp_path / "rows.csv").write_text(rows)
    for flag in ("--match", "--require"):
        cli(
            "link",
            "rows.csv",
            "--kb",
            towns,
            flag,
            "region=state",
            "--show",
            "state,url",
            "-o",
            "out.csv",
        )
        found = read_csv("out.csv")
        assert [row["entity"] for row in found] == ["gr-ut", "gr-wy", "gr-wy", ""]
        assert found[1]["entity_url"] == "https://example.org/wy"
        assert (found[0]["entity_2"] == "gr-wy") == (flag == "--match")
    near = read_jsonl(cli("search", towns, "rows.csv", "--show", "state", "--top", 5).stdout)
    assert {own["entity_state"] for own in near[0]["neighbors"]} == {
        "Wyoming",
        "Utah",
        "France",
        "TX",
    }
    assert (
        "no column 'state'"
        in cli("link", "rows.csv", "--kb", towns, "--match", "state", status=1).output
    )
    assert (
        "it has State"
        in cli("link", "rows.csv", "--kb", towns, "--show", "secret", status=1).output
    )
    assert not any(b"swordfish" in file.read_bytes() for file in towns.rglob("*.*"))


def test_a_run_tells_of_its_columns(cli, towns, tmp_path):
    (tmp_path / "rows.csv").write_text("name,state\nProvo,UT\nGreen River,WY\n")
    assert "--match 'state' would" in cli("link", "rows.csv", "--kb", towns).stderr
    said = cli("link", "rows.csv", "--kb", towns, "--match", "state")
    assert "hardly share a value" in said.stderr and read_jsonl(said.stdout)[0]["entity"] == "provo"


def test_every_kind_of_input_matches_alike(towns, encoder):
    linker = Linker(encoder, Index.load(towns), match="state", show=["state"], explain=True)
    cells = {"name": "Green River", "STATE": "Utah"}
    (link,) = linker.link([cells])
    assert (
        link.attributes == {"state": "Utah"} and link.candidates[1].attributes["state"] == "Wyoming"
    )
    odds = link.confidence / (1 - sum(own.confidence for own in link.candidates))
    assert sum((parts := link.candidates[0].signals).values()) == pytest.approx(
        math.log(odds), abs=0.05
    )
    assert parts["column state"] > 0 > link.candidates[1].signals["column state"]
    assert linker.link(pa.Table.from_pylist([cells]))["entity_state"].to_pylist() == ["Utah"]
    text = "We stopped in Green River."
    others = [
        Mention(text, 14, 25, attributes={"state": "Utah"}),
        Entity("Green River", attributes={"state": "Utah"}),
        {
            "text": text,
            "state": "Wyoming",
            "mentions": [{"mention": "Green River", "state": "Utah"}],
        },
        {"text": text, "state": "Utah"},
    ]
    assert [own.entity for own in linker.link(others)] == ["gr-ut"] * 4
    inline = [{"id": s, "name": "Green River", "state": s} for s in ("Ohio", "Utah", "Wyoming")]
    assert (
        Linker(encoder).link([cells | {"candidates": inline}], require="state")[0].entity == "Utah"
    )


def test_priors_choose_among_namesakes(towns, encoder):
    linker = Linker(encoder, Index.load(towns))
    texts = "He moved to Paris, TX last year.", "Utah's own Green River is small."
    rows = [
        {"text": text, "mention": name}
        for text, name in zip(texts, ("Paris", "Green River"), strict=True)
    ]
    rows += [{"name": name} for name in ("Paris", "Paris, TX", "Paris (TX)")]
    found = [own.entity for own in linker.link(rows)]
    assert found == ["paris-tx", "gr-ut", "paris-fr", "paris-tx", "paris-tx"]


def test_popularity_in_words_is_no_prior(cli, tmp_path):
    write_jsonl(
        "e.jsonl",
        [{"name": "Acme", "id": at, "popularity": w} for at, w in enumerate(["low", "high"])],
    )
    assert "only an attribute" in cli("index", "build", "e.jsonl", "-o", "kb").stderr
    assert Index.load("kb")["1"].attributes == {"popularity": "high"}


def test_one_of_hundreds_is_found_by_its_cells(linker_of):
    rng = random.Random(0)
    entities = [
        Entity("Springfield", id=str(at), attributes={"county": f"C{at % 40}", "height": at * 7})
        for at in range(600)
    ]
    wanted = rng.sample(entities, 20)
    rows = [{"name": rng.choice(["Springfield", "Springfeld"]), **own.attributes} for own in wanted]
    for row in rows:
        row["height"] = int(row["height"]) + 2
    found = linker_of(entities).link(rows, match="county,height")
    assert [own.entity for own in found] == [own.id for own in wanted]


def test_a_unique_code_finds_another_name(linker_of):
    firms = {"Alphabet Inc.": "GOOGL", "Meta Platforms": "META", "Apple": "AAPL", "Amgen": "AMGN"}
    firms |= {"Intel": "INTC", "Nvidia": "NVDA", "Tesla": "TSLA", "Cisco": "CSCO"}
    linker = linker_of([Entity(name, attributes={"ticker": code}) for name, code in firms.items()])
    rows = [{"name": "Google", "ticker": "GOOGL"}, {"name": "Facebook", "ticker": "META"}]
    found = linker.link([*rows, {"name": "Netflix", "ticker": "NFLX"}], match="ticker")
    assert [own.entity for own in found] == ["Alphabet Inc.", "Meta Platforms", None]


def test_calibrate_learns_that_a_column_misleads(linker_of):
    rng = random.Random(1)
    names = [
        f"{a} {b}"
        for a in "Oak Elm Ash Fir Yew Pine Birch Maple".split()
        for b in "Hill Ford Dale Bay Cross Point Ridge Field".split()
    ]
    linker = linker_of(
        [Entity(n, attributes={"zone": rng.choice("ABCDEF")}) for n in names], match="zone"
    )
    rows = [{"name": name, "zone": rng.choice("ABCDEF"), "gold": name} for name in names * 3]
    outcome = calibrate(linker, rows)
    assert outcome["installed"] and outcome["accuracy_after"] > outcome["accuracy_before"] + 0.2
    parts = [own.candidates[0].signals["column zone"] for own in linker.link(rows, explain=True)]
    assert min(parts) > -3.5


def test_other_ids_lead_to_their_entity(towns, encoder, cli):
    linker = Linker(encoder, Index.load(towns))
    (link,) = linker.link([Mention("Green River", 0, 11, candidates=[Candidate("Q1"), "gr-wy"])])
    assert [own.entity for own in link.candidates] == ["gr-wy"]
    with pytest.raises(TypevecError, match="Q2"):  # two entities have it
        linker.link([Mention("Paris", 0, 5, candidates=["Q2"])])
    write_jsonl("gold.jsonl", [{"name": "Green River", "gold": "old-7"}])
    (report,) = read_jsonl(cli("evaluate", "linking", "gold.jsonl", "--kb", towns, "--json").stdout)
    assert report["accuracy"] == 1


def test_merge_appends_and_removal_forgets(cli, towns, tmp_path):
    more = "id,name,state,zip\nprovo,Provo City,UT,84601\nprovo,Provo,,84602\nnew,Moab,Utah,\n"
    (tmp_path / "more.csv").write_text(more)
    cli("index", "add", towns, "more.csv", "--merge")
    index = Index.load(towns)
    attributes = {"State": "Utah|UT", "zip": "84601|84602"}
    assert index["provo"] == Entity(
        "Provo", id="provo", aliases=["Provo City"], attributes=attributes
    )
    assert len(index) == 6
    cli("index", "remove", towns, "gr-wy")
    assert not any(b"example.org" in file.read_bytes() for file in towns.rglob("*.*"))
    assert Index.load(towns).catalogue.resolve(["Q1"])[0] < 0


def test_any_cell_can_be_an_attribute(encoder, caplog):
    cells = {"a": True, "b": 2.0**60, "c": [1, None, "x"], "d": {"k": 1}, "e": math.nan}
    cells |= {"f": datetime.datetime(2020, 1, 2), "title": "Dr"}
    with caplog.at_level(logging.WARNING):
        index = Index.build(
            pa.Table.from_pylist([cells | {"name": "Ada", "c": ["1", None, "x"]}]), encoder
        )
    expected = {
        "a": "True",
        "b": str(2.0**60),
        "c": "1|x",
        "d": "k: 1",
        "f": "2020-01-02",
        "title": "Dr",
    }
    assert index["Ada"].attributes == expected and not caplog.text


def test_another_year_is_ruled_out_however_near(linker_of):
    films = [Entity("Dune", id=str(year), attributes={"year": year}) for year in (1984, 2020, 1950)]
    rows = [{"name": "Dune", "year": year} for year in (2021, "2020-10-22", None)]
    found = linker_of(films).link(rows, require="year")
    assert [len(own.candidates) for own in found] == [0, 1, 3] and found[1].entity == "2020"


def test_points_between_thousands_are_told_by_their_column():
    assert as_counts(["850", "11.800", ""])[:2].tolist() == [850, 11800]
    assert as_counts(["0.5", "11.800"]).tolist() == [0.5, 11.8]
