"""Links that must come out right. The cases of `names.jsonl` are model-labelled."""

import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, WORDS, read_jsonl

from typevec import Entity, Index, Linker, Mention, Rules

CASES = read_jsonl(Path(__file__).with_name("names.jsonl"))
ROWS = read_jsonl(EXAMPLES / "mentions.jsonl")


@pytest.fixture(scope="module")
def link(encoder):
    def run(entities, rows, **options):
        return Linker(encoder, Index.build(entities, encoder)).link(rows, **options)

    return run


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_names_as_they_are_written(case, link):
    found = link([Entity(**entity) for entity in case["entities"]], [case["row"]])
    linked = {(own.mention, own.entity) for own in found if own.entity}
    for expected in case["expect"]:
        answers = {entity for mention, entity in linked if mention == expected["mention"]}
        assert answers == {expected["entity"]} - {None}
    assert not {entity for _, entity in linked} & {*case["forbid"]}


def test_the_likest_name_wins(link):
    right = {
        "Colorectal Cancer": Entity("Colorectal Neoplasms", aliases=["Colorectal Cancer"]),
        "adenomas": Entity("Adenoma", aliases=["Adenomas"]),
        "ServiceNow": Entity("Servicenow, Inc."),
        "CoStar Group": Entity("Costar Group, Inc."),
        "Canon PIXMA iP4600 Inkjet Color Photo Printer": Entity(
            "Canon PIXMA Black Photo Printer - IP4600"
        ),
    }
    others = [
        "Colorectal Cancer, Hereditary Nonpolyposis, Type 8",
        "Adenoma, Basophil",
        "Star Group, L.P.",
    ]
    entities = [
        *right.values(),
        *map(Entity, [*others, "Canon PIXMA Black Photo Printer - IP3600"]),
    ]
    for text in ("{}", "The report mentions {} twice."):
        found = link(entities, [{"mention": name, "text": text.format(name)} for name in right])
        assert [own.entity for own in found] == [entity.id for entity in right.values()]


def test_a_stray_count_switches_nothing(link, entities):
    counted = [
        replace(e, aliases={f"{e.name} HQ": 1}) if e.id in ("who", "siemens") else e
        for e in entities
    ]
    assert [own.entity for own in link(counted, ROWS)] == [
        m["gold"] for r in ROWS for m in r["mentions"]
    ]


def test_with_counts_a_link_can_be_sure_and_adds_up(link, entities):
    counted = [replace(e, aliases=dict.fromkeys([e.name, *e.aliases], 300)) for e in entities]
    (found,) = link(
        counted,
        [{"text": "They flew from Rio to the capital of Brazil.", "mention": "Brazil"}],
        explain=True,
        top=99,
        min_confidence=0.95,
    )
    odds = found.confidence / (1 - sum(own.confidence for own in found.candidates))
    assert found.entity == "brazil"
    assert sum(found.candidates[0].signals.values()) == pytest.approx(math.log(odds), abs=0.01)


def test_the_wrong_kind_of_thing_is_refused(link, entities):
    row = {
        "text": "Workers at Jaguar's car factory in Coventry went on strike.",
        "mention": "Jaguar",
    }
    (found,) = link([e for e in entities if e.id != "jaguar-cars"], [row])
    assert found.entity is None and found.candidates[0].entity == "jaguar-cat"


def test_types_do_not_harm_a_bare_name_unless_a_rule_speaks(link, encoder, index):
    names = "Paris Mozart Toyota Jupiter Python Danube".split()
    drills = [Entity(f"Item {name}", "A cordless drill.", aliases=[name]) for name in names]
    found = link(drills, [{"name": name} for name in names])
    assert [own.entity for own in found] == [own.id for own in drills]
    assert found[0].candidates[0].cosine is None
    (explained,) = link(drills, [{"name": "Paris"}], explain=True)
    assert explained.confidence == found[0].confidence and explained.candidates[0].cosine > 0
    types = dict(encoder.embed([index["mercury-element"]]).top(0, 30))
    wrong = {name: 0 for name, _ in encoder.embed([{"mention": "Mercury"}]).top(0, 60)}
    sets = ", ".join(f'"{name}" = {value}' for name, value in (wrong | types).items())
    rules = Rules.parse(f'[[rule]]\nmention = "Mercury"\nset = {{ {sets} }}')
    assert (
        Linker(encoder, index).with_rules(rules).link([{"name": "Mercury"}])[0].entity
        == "mercury-element"
    )


def test_a_crowd_of_namesakes_is_searched_by_context(link):
    towns = [
        Entity("Green River", f"County {n} of {word}", id=word)
        for n, word in enumerate(WORDS[:300])
    ]
    wanted = [own for own in towns if len(own.id) > 7][-5:]
    found = link(towns, [{"name": "Green River", "description": own.id} for own in wanted])
    assert [own.entity.lower() for own in found] == [own.id.lower() for own in wanted]


def test_a_wide_gap_joins_no_names(link, entities):
    found = link(entities, ["Dallas" + " " * 10_001 + "Cowboys"])
    assert [own.mention for own in found] == ["Dallas", "Cowboys"]


def test_answers_depend_on_no_other_document(encoder, index):
    rng, linker = random.Random(0), Linker(encoder, index)
    long = " ".join(row["text"] for row in ROWS * 90)
    starts = [
        at
        for at in range(len(long))
        if long.startswith(("Washington", "Jaguar", "Dallas", "Borg"), at)
    ]
    rows = [*ROWS, {"text": long, "mentions": [{"start": at, "end": at + 4} for at in starts]}]
    rows += [{"name": name} for name in ("Amazon", "Dalas", "Zürich AG", "東京")]
    alone = [linker.link([row | {"id": "d"}], explain=True) for row in rows]
    order = rng.sample(range(len(rows)), len(rows))
    together = linker.link([rows[at] | {"id": "d"} for at in order], explain=True)
    assert len(starts) > 512 and together == [own for at in order for own in alone[at]]


def coined(rng):
    return "".join(
        rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(rng.randint(2, 4))
    )


def company(rng):
    name = f"{coined(rng).title()} {rng.choice(['Steel', 'Foods', 'Bank', 'Energy', 'Logistics'])}"
    return f"{name} Ltd", rng.choice(
        [name.upper(), f"{name} Limited", f"The {name}", name.replace(" ", "")]
    )


def person(rng):
    given, family = rng.choice(["Ada", "Boris", "Chen", "Dalia"]), coined(rng).title() + "sen"
    return f"{given} {family}", rng.choice(
        [f"{family}, {given}", f"{given[0]}. {family}", f"{given} {family[:-2]}n"]
    )


def product(rng):
    maker, line, number = (
        rng.choice(["Voltra", "Kenmo"]),
        rng.choice(["KX", "TRB"]),
        rng.randrange(100, 999),
    )
    return f"{maker} Cordless Drill - {line}{number}", f"{maker} {line}-{number} 18V drill driver"


def term(rng):
    stem, number = f"{coined(rng)}osis", rng.randint(2, 4)
    return f"renal {stem} type {number}", f"Type {['II', 'III', 'IV'][number - 2]} renal {stem}"


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("kind", [company, person, product, term])
def test_an_accuracy_floor(kind, counted, link):
    """A quarter of the rows have no match. Some coined terms differ by one letter alone."""
    rng = random.Random(1)
    pairs = list(dict(kind(rng) for _ in range(200)).items())
    known = {
        name: {name: rng.randint(1, 500)} if counted else {} for name, _ in pairs[len(pairs) // 4 :]
    }
    found = link(
        [Entity(name, aliases=own) for name, own in known.items()], [{"name": n} for _, n in pairs]
    )
    assert np.mean(
        [
            own.entity == (name if name in known else None)
            for own, (name, _) in zip(found, pairs, strict=True)
        ]
    ) > (0.85 if kind is term else 0.9)


def test_a_catalogue_teaches_its_own_wording(encoder, tmp_path):
    """Each word has a twin that shares no letters with it, and only the synonyms say which."""
    rng = random.Random(2)
    twins = {coined(rng) + "x": coined(rng)[::-1] + "q" for _ in range(60)}
    names = list({" ".join(sorted(rng.sample(sorted(twins), 2))): 0 for _ in range(900)})
    other = {name: " ".join(map(twins.get, name.split())) for name in names}
    entities = [Entity(name, aliases=[other[name]] * (at >= 50)) for at, name in enumerate(names)]
    Index.build(entities, encoder, folder=tmp_path)
    index = Index.load(tmp_path)
    found = Linker(encoder, index).link(
        [Mention(other[n], 0, len(other[n])) for n in names[:50]], explain=True
    )
    assert index.info()["wording"] == "learnt" and "wording" in found[0].candidates[0].signals
    assert (
        np.mean([own.candidates[0].entity == name for own, name in zip(found, names, strict=False)])
        > 0.8
    )
    noise = [Entity(coined(rng), id=str(at), aliases=[coined(rng)]) for at in range(500)]
    assert Index.build(noise, encoder).info()["wording"] == "not used"
