import bz2
import gzip
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from support import read_jsonl

from typevec.model.categories import Usage, split_category
from typevec.model.type_names import twin_key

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


def dump():
    def page(title, text, more=""):
        namespace = {"Category": 14, "Talk": 1}.get(title.partition(":")[0], 0)
        return f"<page><title>{title}</title><ns>{namespace}</ns>{more}<revision><text>{escape(text)}</text></revision></page>"

    pages = [page(*pair) for pair in PAGES.items()]
    pages += [
        page(title, "#REDIRECT", f'<redirect title="{to}"/>') for title, to in REDIRECTS.items()
    ]
    return f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">{"".join(pages)}</mediawiki>'.encode()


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
