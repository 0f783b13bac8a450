import gzip
import re
import shlex
import shutil
from pathlib import Path

import pytest
from pyoxigraph import RdfFormat, parse, serialize
from support import EXAMPLES, read_jsonl

from typevec.errors import InputError
from typevec.files.source import ReadOptions, Source

OBO = r"""format-version: 1.2

[Term]
id: ZOO:0001
name: animal
xref: UMLS:C9
xref: PMID:1

[Term]
id: ZOO:0002
name: cat
alt_id: ZOO:0020
def: "A \"small\" hunter." [PMID:2]
comment: An editor's remark.
synonym: "house cat" EXACT []
synonym: "kitten" NARROW []
synonym: "puss" RELATED []
synonym: "pet" BROAD []
xref: UMLS:C2
xref: UMLS:C9
is_a: ZOO:0001 ! animal

[Term]
id: ZOO:0003
name: obsolete moggy
alt_id: ZOO:0030
is_obsolete: true
replaced_by: ZOO:0004

[Term]
id: ZOO:0004
name: obsolete tabby
is_obsolete: true
replaced_by: ZOO:0002

[Term]
id: ZOO:0005
name: obsolete loop
is_obsolete: true
replaced_by: ZOO:0005

[Typedef]
id: eats
name: eats
"""
PREFIXES = """@prefix : <http://example.org/> .
@prefix z: <http://purl.obolibrary.org/obo/ZOO_> .
@prefix obo: <http://purl.obolibrary.org/obo/> .
@prefix o: <http://www.geneontology.org/formats/oboInOwl#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
@prefix dct: <http://purl.org/dc/terms/> .
"""
OWL = f"""{PREFIXES}
:zoo a owl:Ontology; rdfs:label "Zoo"; owl:imports <absent.owl> .
:eats a owl:ObjectProperty; rdfs:label "eats" .
obo:FOOD_0001 a owl:Class .
z:0001 a owl:Class; rdfs:label "animal"; rdfs:comment "A remark."; rdfs:subClassOf owl:Thing;
    o:hasDbXref "UMLS:C9", "PMID:1" .
z:0002 a owl:Class; rdfs:label "cat"; o:id "ZOO:0002"; o:hasAlternativeId "ZOO:0020";
    obo:IAO_0000115 'A "small" hunter.'; o:hasExactSynonym "house cat"; o:hasNarrowSynonym "kitten";
    o:hasRelatedSynonym "puss"; o:hasBroadSynonym "pet"; o:hasDbXref "UMLS:C2", "UMLS:C9";
    owl:deprecated false;
    rdfs:subClassOf z:0001, [a owl:Restriction; owl:onProperty :eats; owl:someValuesFrom obo:FOOD_0001] .
[] a owl:Axiom; owl:annotatedSource z:0002; rdfs:label "a note" .
z:0003 rdfs:label "moggy"; o:hasAlternativeId "ZOO:0030"; owl:deprecated true; obo:IAO_0100001 "ZOO:0004" .
z:0004 owl:deprecated true; obo:IAO_0100001 z:0002 .
"""
SKOS = f"""{PREFIXES}
:jobs a skos:ConceptScheme; skos:prefLabel "Jobs"@en .
:cook a skos:Concept; skos:prefLabel "Koch"@de, "cook"@en-GB; skos:altLabel "chef"@en, "Köchin"@de;
    skos:scopeNote "Not bakers."@en; skos:definition "Makes meals."@en, "Kocht."@de;
    skos:exactMatch <http://example.com/7>; skos:closeMatch <http://example.com/8>;
    skos:notation "5120"; skos:narrower :fryer; dct:replaces :scullion .
:fryer a skos:Concept; xl:prefLabel :words; xl:altLabel [xl:literalForm "frier"@en] .
:words a xl:Label; xl:literalForm "fry cook"@en .
:scullion a skos:Concept; skos:prefLabel "scullion"@en; owl:deprecated true .
"""


@pytest.fixture
def read(tmp_path):
    def run(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(Source(tmp_path / name, "entities", ReadOptions(**options)).entities())

    return run


def written(turtle, syntax):
    return serialize(parse(turtle, RdfFormat.TURTLE, base_iri="http://example.org/"), format=syntax)


def test_an_obo_file_gives_its_current_terms(read):
    animal, cat = read("zoo.obo", OBO)
    assert (cat.id, cat.name, cat.description) == ("ZOO:0002", "cat", 'A "small" hunter.')
    assert [*cat.aliases] == ["house cat", "kitten", "puss", "pet"]
    assert cat.attributes == {
        "parents": "ZOO:0001",
        "same_as": "ZOO:0020|ZOO:0003|ZOO:0030|ZOO:0004|UMLS:C2",
        "url": "http://purl.obolibrary.org/obo/ZOO_0002",
        "xrefs": "UMLS:C9",
        "narrow_synonyms": "kitten",
        "related_synonyms": "puss",
        "broad_synonyms": "pet",
    }
    assert animal.attributes["xrefs"] == "UMLS:C9|PMID:1" and "same_as" not in animal.attributes


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("zoo.obo.gz", gzip.compress(OBO.encode())),
        ("windows.obo", "\ufeff" + OBO.replace("\n", "\r\n")),
        ("unended.obo", OBO[: OBO.index("\n\n[Typedef]")]),
        ("loose.obo", OBO.replace("name: cat", "name: cat\nown_tag: 1\nxref: A B:c d")),
        (
            "old.obo",
            OBO.replace('synonym: "house cat" EXACT', 'exact_synonym: "house cat"').replace(
                " RELATED", ""
            ),
        ),
        (
            "sources.obo",
            OBO.replace("[PMID:2]", "[page 2, of a book]").replace("NARROW []", "NARROW"),
        ),
        ("zoo.ttl", OWL),
        ("turtle.owl", OWL),
        ("zoo.nt", written(OWL, RdfFormat.N_TRIPLES)),
        ("zoo.rdf", written(OWL, RdfFormat.RDF_XML)),
        ("zoo.owl.gz", gzip.compress(written(OWL, RdfFormat.RDF_XML))),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_every_form_of_an_ontology_gives_the_same_entities(read, name, content):
    assert read(name, content) == read("plain.obo", OBO)


def test_a_thesaurus_is_read_in_a_language(read, caplog):
    cook, fryer = read("jobs.ttl", SKOS)
    assert (cook.name, cook.description, [*cook.aliases]) == ("cook", "Makes meals.", ["chef"])
    assert cook.attributes == {
        "same_as": "http://example.com/7|http://example.org/scullion",
        "url": "http://example.org/cook",
        "notation": "5120",
    }
    assert (fryer.name, [*fryer.aliases]) == ("fry cook", ["frier"])
    assert fryer.attributes["parents"] == cook.id == "http://example.org/cook"
    cook, fryer = read("jobs.ttl", SKOS, language="DE")
    assert (cook.name, cook.description, [*cook.aliases]) == ("Koch", "Kocht.", ["Köchin"])
    assert fryer.name == "fry cook" and "1 of 2 terms have no name in 'de'" in caplog.text


def test_a_class_with_no_label_is_named_by_its_iri(read):
    text = f"{PREFIXES} :BBQChickenPizza a owl:Class . :Lunch_special a owl:NamedIndividual, :BBQChickenPizza ."
    pizza, lunch = read("pizza.owl", text)
    assert (pizza.name, lunch.name) == ("BBQ Chicken Pizza", "Lunch special")
    assert lunch.attributes["parents"] == pizza.id


def test_a_long_file_of_wide_characters(read):
    turtle = PREFIXES + "".join(f':t{n} rdfs:label "猫🙂{"é" * 50}{n}" .\n' for n in range(1500))
    assert len(found := read("a.ttl", turtle)) == 1500
    assert found == read("a.rdf", written(turtle, RdfFormat.RDF_XML))


def test_xml_with_entities_in_another_encoding(read):
    text = """<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE rdf:RDF [<!ENTITY e "http://example.org/"> <!ENTITY s 'http://www.w3.org/2004/02/skos/core#'>]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="&s;">
<Concept rdf:about="&e;a"><prefLabel>café</prefLabel></Concept></rdf:RDF>"""
    (cafe,) = read("a.rdf", text.encode("latin-1"), encoding="latin-1")
    assert (cafe.id, cafe.name) == ("http://example.org/a", "café")
    with pytest.raises(InputError, match="pass --encoding"):
        read("a.rdf", text.encode("latin-1"))


@pytest.mark.parametrize(
    ("name", "content", "language", "message"),
    [
        ("a.ttl", SKOS, "fr", "no term has a name in 'fr'; .* one of de, en, en-gb"),
        ("a.obo", OBO, "fr", "not marked with a language"),
        ("a.obo", "name,id\ncat,1\n", None, "has no term"),
        ("a.obo", OBO.replace('"puss"', "puss"), None, "a.obo, row 9: line 17 .* is not OBO"),
        ("a.obo", "[Term]\nname: cat\n", None, "row 1: the term has no id"),
        ("a.ttl", SKOS.replace('"5120";', '"5120"'), None, "a.ttl: .* not valid Turtle: .*line 15"),
        ("a.rdf", written(SKOS, RdfFormat.RDF_XML)[:-11], None, "not valid RDF/XML: .*line"),
        (
            "a.owl",
            '<Ontology xmlns="http://www.w3.org/2002/07/owl#" ontologyIRI="a:b"/>',
            None,
            "OWL/XML",
        ),
        ("a.owl", "Prefix(:=<a:b>)\nOntology(<a:b>)", None, "functional syntax"),
        ("a.owl", "# Zoo\nPrefix: : <a:b>\nOntology: <a:b>", None, "Manchester syntax"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_says_why(read, name, content, language, message):
    with pytest.raises(InputError, match=message):
        read(name, content, language=language)


def test_the_manual_page_runs_and_a_former_id_leads_to_its_replacement(cli):
    shutil.copytree(EXAMPLES, "examples")
    page = (EXAMPLES.parent / "docs/ontologies.md").read_text("utf-8")
    for line in re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines():
        output = cli(*shlex.split(line, comments=True)[1:]).stdout
    found = {row["mention"]: row["entity"] for row in read_jsonl(output)}
    assert found.items() >= {"pyrexia": "SYM:004", "shortness of breath": "SYM:005"}.items()
    Path("row.jsonl").write_text('{"name": "Dyspnea", "candidates": ["SYM:007"]}\n')
    (link,) = read_jsonl(cli("link", "row.jsonl", "--kb", "examples/symptoms.obo").stdout)
    assert link["entity"] == "SYM:005"
