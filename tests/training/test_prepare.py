import bz2
import gzip
import json
import re
import shlex
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from support import EXAMPLES, read_jsonl

from typevec.model.categories import Usage, split_category
from typevec.model.type_names import twin_key
from typevec.training.wiki import Wiki
from typevec.training.wikitext import parse_article

PAGES = {
    "Oslo": """{{Infobox city|country=[[Norway]]}}
'''Oslo''' ({{IPA|x}}) is the capital of [[kingdom of_Norway|''Norway'']].<ref name=a>See [[Bergen]] {{cite</ref>
It lies {{convert|23|m}} above the [[fjord]]s&nbsp;& sea.<!-- [[Bergen]] -->[[File:a.jpg|thumb|[[Norway]] at night]]

== History ==
* [[Norway]] in a list
{| class="wikitable"
| [[Norway]] in a table
|}
The city of [[Oslo (disambiguation)|the same name]] was founded in [[Norway#History|that land]] 🙂 by [[Harald]].

== See also ==
This is a long enough line of back matter about [[Norway]] to be a paragraph.
[[Category:Capitals in Europe|sort key]] [[category:Port cities]] [[de:Oslo]]
[[Category:Articles with dead links]] [[Category:Norway stubs]] [[Category:Good cities]]""",
    "Norway": "'''Norway''' is a country.\n[[Category:Countries in Europe]]",
    "Fjord": "<onlyinclude>A '''fjord''' is an inlet.</onlyinclude>",
    "Oslo (disambiguation)": "'''Oslo''' may be many things, and [[Oslo]] is the first of them.",
    "Harald": "'''Harald''' may be one of the many kings of [[Norway]]. {{hndis|Harald}}",
    "List of fjords": "There are a great many of them in [[Norway]] and in other countries.",
    "Category:Good cities": "__HIDDENCAT__",
    "Talk:Oslo": "This page should say a great deal more about [[Norway]] than it does.",
}
REDIRECTS = {"Kingdom of Norway": "Norge", "Norge": "Norway", "Loop": "Loop"}


def dump(texts=PAGES, redirects=REDIRECTS, language="en", top=""):
    def page(title, text, more=""):
        namespace = {"Category": 14, "Talk": 1}.get(title.partition(":")[0], 0)
        return f"<page><title>{title}</title><ns>{namespace}</ns>{more}<revision><text>{escape(text)}</text></revision></page>"

    pages = [page(*pair) for pair in texts.items()]
    pages += [
        page(title, "#REDIRECT", f'<redirect title="{to}"/>') for title, to in redirects.items()
    ]
    return f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/" xml:lang="{language}">{top}{"".join(pages)}</mediawiki>'.encode()


def test_a_dump_becomes_entities_and_passages(cli):
    Path("dump.xml.bz2").write_bytes(bz2.compress(dump()))
    cli("prepare", "dump.xml.bz2", "-o", "wiki")
    oslo, norway, fjord = read_jsonl(gzip.open("wiki/entities.jsonl.gz", "rt").read())
    assert (
        oslo["description"] == "Oslo is the capital of Norway. It lies 23 m above the fjords & sea."
    )
    assert oslo["categories"] == ["Capitals in Europe", "Port cities"]
    assert norway["aliases"] == {"Norway": 1, "that land": 1, "Kingdom of Norway": 0, "Norge": 0}
    assert (fjord["description"], fjord["aliases"]) == ("A fjord is an inlet.", {"fjords": 1})
    passages = read_jsonl(gzip.open("wiki/passages.jsonl.gz", "rt").read())
    links = [(p["text"][m["start"] : m["end"]], m["gold"]) for p in passages for m in p["mentions"]]
    assert links == [("Norway", "Norway"), ("fjords", "Fjord"), ("that land", "Norway")]
    cli("index", "build", "wiki/entities.jsonl.gz", "-o", "kb")
    cli("evaluate", "linking", "wiki/passages.jsonl.gz", "--kb", "kb")


def test_a_cut_dump_leaves_nothing(cli):
    Path("dump.xml").write_bytes(dump()[:-200])
    assert "not a whole MediaWiki dump" in cli("prepare", "dump.xml", "-o", "wiki", status=1).stderr
    assert [path.name for path in Path().iterdir()] == ["dump.xml"]


def prepared(cli, files, *options, status=0):
    for name, content in files.items():
        Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    result = cli("prepare", *files, "-o", "wiki", "--workers", 1, *options, status=status)
    if status:
        assert not Path("wiki").exists()
        return result.stderr
    return {row.get("id", row["name"]): row for row in written("entities")}


def written(name):
    return read_jsonl(gzip.decompress(Path(f"wiki/{name}.jsonl.gz").read_bytes()).decode())


def siteinfo(language):
    return f"""<siteinfo><base>https://{language}.wikipedia.org/wiki/Main</base>
<namespaces><namespace key="0"/><namespace key="14">Kategorie</namespace></namespaces></siteinfo>"""


def test_a_wiki_in_parts_is_joined_and_a_repeated_page_counts_once(cli):
    parts = {
        "1.xml-p1p2.gz": dump({"Oslo": PAGES["Oslo"]}, {}),
        "2.xml": dump(PAGES, REDIRECTS, top=siteinfo("en")),
    }
    norway = prepared(cli, parts)["Norway"]
    assert norway["aliases"]["Norway"] == 1 and len(written("passages")) == 2
    assert norway["url"] == "https://en.wikipedia.org/wiki/Norway"


def test_a_german_wiki(cli):
    texts = {
        "ß": "[[Bild:A.JPG|mini|Ein [[Fuß]]]]Es steht in [[Fuß]]böden, nie in [[SS]].\n"
        "== Weblinks ==\nHier steht noch sehr viel mehr über jeden [[Fuß]] der Welt.\n"
        "[[kategorie:Buchstabe]] [[en:ß]]",
        "SS": "Das ist nicht das [[ß]].",
        "Fuß": "Ein Körperteil.",
        "Bank": "Vieles. {{Begriffsklärung}}",
        "Liste der Füße": "Viele.",
    }
    found = prepared(cli, {"de.xml": dump(texts, {}, "de", siteinfo("de"))})
    assert [*found] == ["ß", "SS", "Fuß"]
    assert found["ß"]["description"] == "Es steht in Fußböden, nie in SS."
    assert found["ß"]["categories"] == ["Buchstabe"] and found["ß"]["aliases"] == {"ß": 1}
    assert found["Fuß"]["aliases"] == {"Fußböden": 1}


@pytest.mark.parametrize(
    ("language", "template", "is_article"),
    [
        ("en", name, True)
        for name in ("Italic disambiguation", "Year dab|1", "Cite DAB", "Infobox surname", "Dp")
    ]
    + [
        ("en", name, False)
        for name in ("Disambiguation cleanup", "Ship index", "Template:Set_index <!-- -->")
    ]
    + [("it", "nota disambigua", True), ("it", "Disambigua", False), ("nl", "Dp", False)],
)
def test_which_templates_mark_a_disambiguation_page(language, template, is_article):
    assert bool(parse_article("A", f"{{{{{template}}}}} Words.", Wiki(language))) == is_article


def paragraph(wikitext, wiki):
    (only,) = parse_article("A", f"{wikitext}.", wiki).paragraphs
    return only.text[:-1], {only.text[start:end]: target for start, end, target in only.links}


@pytest.mark.parametrize(
    ("wikitext", "text", "links"),
    [
        ("{{Nihongo|[[Tokyo]] Tower|東京タワー|Tōkyō tawā}}", "Tokyo Tower", {"Tokyo": "Tokyo"}),
        ("{{nihongo||漫画|manga}}", "manga", {}),
        (
            "{{langx|de|Wien|lit=x}} {{lang-fr|Vienne}} {{lang|it|2=Vienna}}",
            "Wien Vienne Vienna",
            {},
        ),
        ("{{transliteration|ar|ALA|al-Qāhirah}}", "al-Qāhirah", {}),
        ("{{HMS|Victory|1765|6}}", "HMS Victory", {"HMS Victory": "HMS Victory (1765)"}),
        ("{{ship|French ship|Hoche||2}}", "Hoche", {"Hoche": "French ship Hoche"}),
        ("{{ill|Kurt Berg|de|lt=Berg}}", "Berg", {"Berg": "Kurt Berg"}),
        ("Henry{{nbsp}}VIII, 1990{{ndash}}1995", "Henry VIII, 1990–1995", {}),
        ("[[Henry VIII|Henry{{nbsp}}VIII]]{{'s}}", "Henry VIII's", {"Henry VIII": "Henry VIII"}),
        ("one{{unknown}}two{{sfn|A}}", "one two", {}),
        ("{{convert|10|to|20|km|mi}}", "10 to 20 km", {}),
        ("{{cvt|6|ft|2|in|m|1}}, {{convert|5|-|9|C|0}}", "6 ft 2 in, 5–9 °C", {}),
        ("{{As of|2015|06}}, {{frac|1|1|2}} {{nowrap|#1}}", "As of June 2015, 1 1/2 #1", {}),
        ("[[Immagine:a.png|thumb|A [[b]]]][[fr:A]][[zh-min-nan:A]]c", "c", {}),
        ("[[wikt:cat]] [[:de:Katze]] [[d:Q1|it]] [[:File:a.png|this]]", "cat Katze it this", {}),
        ("[[w:cat|a]] [[CSI: Miami]]", "a CSI: Miami", {"a": "Cat", "CSI: Miami": "CSI: Miami"}),
        (
            "[[кошк]]и [[caf]]é [[cat]]<nowiki/>s",
            "кошки café cats",
            {"кошки": "Кошк", "café": "Caf", "cat": "Cat"},
        ),
        (
            "[[東京]]の [[서울]]은 [[თბილისი]]",
            "東京の 서울은 თბილისი",
            {n: n for n in ("東京", "서울", "თბილისი")},
        ),
        (
            "{{Bio|Nome=Ada|Cognome=Neri|Sesso=F|AnnoNascita=1900|Attività=poetessa|Nazionalità=italiana}}Vive",
            "Ada Neri (1900) è una poetessa italiana. Vive",
            {},
        ),
    ],
)
def test_the_words_and_links_of_wikitext(wikitext, text, links):
    assert paragraph(wikitext, Wiki()) == (text, links)


def test_a_wiki_may_keep_a_title_in_lower_case():
    assert paragraph("[[iPod]]", Wiki(capitalises=False))[1] == {"iPod": "iPod"}


def item(number, labels, title=None, P31=(), P279=(), **more):
    def claim(value):
        value = {"numeric-id": value} if isinstance(value, int) else {"id": value}
        return {"mainsnak": {"datavalue": {"value": value}}, "rank": "normal"}

    unknown = {"mainsnak": {"snaktype": "somevalue"}}
    withdrawn = claim(999) | {"rank": "deprecated"}
    return {
        "id": f"Q{number}",
        "labels": {code: {"value": label} for code, label in labels.items()} or [],
        "claims": {"P31": [*map(claim, P31), unknown, withdrawn], "P279": [*map(claim, P279)]},
        "sitelinks": {"enwiki": {"title": title}, "nowiki": {"title": "-"}} if title else [],
    } | more


ITEMS = [
    item(1, {"mul": "Oslo"}, "Oslo", ["Q12"], aliases={"en": [{"value": "Christiania"}]}),
    item(
        2,
        {"en": "Norway", "de": "Norwegen"},
        "Norway",
        [77],
        descriptions={"de": {"value": "Staat"}},
    ),
    item(3, {"en": "Bergen"}, P31=[11]),
    item(4, {"en": "Harald"}, "Harald II", [4167410]),
    item(5, {"fr": "rien"}),
    item(10, {"en": "settlement"}, P279=[12]),
    item(11, {"en": "city"}, P279=[10]),
    item(12, {"en": "capital", "de": "Hauptstadt"}, P279=["Q11"]),
    item(13, {"en": "village"}, P279=[10]),
    {"id": "P31", "type": "property", "labels": {"en": {"value": "instance of"}}},
]
WIKIDATA = ("[\n" + ",\n".join(map(json.dumps, ITEMS)) + "\n]\n").encode()


def test_wikidata_becomes_entities(cli):
    found = prepared(cli, {"all.json.gz": WIKIDATA})
    assert [*found] == ["Q1", "Q2", "Q3", "Q10", "Q11", "Q12", "Q13"]
    assert found["Q1"] == {
        "id": "Q1",
        "name": "Oslo",
        "description": "",
        "aliases": ["Christiania"],
        "types": ["capital"],
        "parents": [],
        "popularity": 2,
        "url": "https://en.wikipedia.org/wiki/Oslo",
        "same_as": ["Oslo"],
    }
    assert found["Q2"]["types"] == ["Q77"] and found["Q11"]["parents"] == ["Q10"]
    assert found["Q3"]["url"] == "https://www.wikidata.org/wiki/Q3"
    assert [path.name for path in Path("wiki").iterdir()] == ["entities.jsonl.gz"]


def test_wikidata_in_another_language_as_json_lines(cli):
    lines = "\n".join(map(json.dumps, ITEMS)).encode()
    found = prepared(cli, {"all.ndjson": lines}, "--language", "de")
    assert (found["Q2"]["name"], found["Q2"]["description"]) == ("Norwegen", "Staat")
    assert found["Q1"]["types"] == ["Hauptstadt"] and "Q3" not in found


@pytest.mark.parametrize(
    ("option", "ids"),
    [("--class", ["Q1", "Q3"]), ("--subclasses-of", ["Q10", "Q11", "Q12", "Q13"])],
)
def test_a_class_includes_its_subclasses_even_in_a_cycle(cli, option, ids):
    assert [*prepared(cli, {"all.json": json.dumps(ITEMS).encode()}, option, "Q10")] == ids


def test_pages_take_their_items_ids_and_train(cli, tiny_checkpoint):
    texts = PAGES | {"Harald II": "One of two kings.", "Q1": "A tower."}
    found = prepared(cli, {"wiki.xml": dump(texts), "all.json": WIKIDATA})
    assert [*found] == ["Q1", "Q2", "Fjord", "enwiki:Q1"]
    assert found["Q1"]["description"].startswith("Oslo is") and found["Q1"]["types"] == ["capital"]
    assert found["Q1"]["aliases"] == {"Christiania": 0} and found["Q2"]["same_as"] == ["Norway"]
    assert [m["gold"] for p in written("passages") for m in p["mentions"]] == ["Q2", "Fjord", "Q2"]
    data = "wiki/passages.jsonl.gz", "--entities", "wiki/entities.jsonl.gz"
    cli(
        "train",
        *data,
        "--encoder",
        tiny_checkpoint,
        "--epochs",
        1,
        "--device",
        "cpu",
        "-o",
        "model",
    )
    assert "countries in europe" in Path("model/types.txt").read_text().splitlines()


def test_a_class_chooses_among_pages(cli):
    assert [*prepared(cli, {"wiki.xml": dump(), "all.json": WIKIDATA}, "--class", "Q11")] == ["Q1"]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.xml": dump(), "b.xml": dump(language="de")}, [], "prepare one wiki at a time"),
        (
            {"a.xml": b"<html></html>"},
            [],
            "a.xml is not a whole MediaWiki dump: its root is <html>",
        ),
        ({"a.csv": b"name\n"}, [], "a.csv is neither"),
        ({"a.json.bz2": bz2.compress(WIKIDATA)[:-9]}, [], "a.json.bz2 is not a whole"),
        ({"a.json": WIKIDATA[:-30]}, [], "a.json, line 11: this is not a Wikidata item"),
        ({"a.json": WIKIDATA}, ["--language", "german"], "no item has a label in 'german'"),
        ({"a.json": WIKIDATA}, ["--class", "city"], "not a Wikidata id"),
        ({"a.json": WIKIDATA}, ["--class", "Q999"], "no item of that class"),
        ({"a.xml": dump()}, ["--class", "Q5"], "no dump of it is given"),
    ],
    ids=range(9),
)
def test_what_cannot_be_prepared_says_why(cli, files, options, message):
    assert message in prepared(cli, files, *options, status=1)


def test_the_wikipedia_page_runs(cli):
    Path("enwiki-latest-pages-articles.xml.bz2").write_bytes(bz2.compress(dump(top=siteinfo("en"))))
    Path("latest-all.json.gz").write_bytes(gzip.compress(WIKIDATA))
    Path("news.txt").write_text("The king came back to Norway on Monday.")
    page = (EXAMPLES.parent / "docs/wikipedia.md").read_text("utf-8")
    for line in re.findall(r"^typevec (.*)", re.search(r"```sh\n(.*?)```", page, re.S)[1], re.M):
        output = cli(*shlex.split(line, comments=True)).stdout
    assert {row["mention"]: row["entity"] for row in read_jsonl(output)}["Norway"] == "Q2"
    assert "https://en.wikipedia.org/wiki/Norway" in output


def test_categories_are_split_as_in_the_paper():
    assert split_category("Provinces of Canada") == [
        "Provinces of Canada",
        "of Canada",
        "Provinces",
    ]


@pytest.mark.parametrize(
    ("name", "readable"),
    [
        ("of the", False),
        ("since", False),
        ("described", False),
        ("in the city", False),
        ("angeles", False),
    ]
    + [("of canada", True), ("provinces", True), ("1984", True), ("in chemistry", True)],
)
def test_what_is_a_type(name, readable):
    usage = Usage(
        [
            "Provinces of Canada",
            "Los Angeles Lakers players",
            "Moths described in 1758",
            "1984 births",
        ]
    )
    assert usage.is_readable(name) == readable


def test_twins():
    assert twin_key("sports organisations") == twin_key("sport organization") != twin_key("sports")
