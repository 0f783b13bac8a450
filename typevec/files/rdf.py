"""The terms of a SKOS or OWL file, from its stream of triples. Nothing that it imports is read."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any
from urllib.parse import unquote
from xml.parsers import expat
from xml.sax.saxutils import XMLGenerator

from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

from typevec.errors import InputError
from typevec.files import terms
from typevec.files.terms import OBO_PURL, Term, short_id

_W3 = "http://www.w3.org/"
_PREFIXES = {
    "rdf": f"{_W3}1999/02/22-rdf-syntax-ns#",
    "rdfs": f"{_W3}2000/01/rdf-schema#",
    "owl": f"{_W3}2002/07/owl#",
    "skos": f"{_W3}2004/02/skos/core#",
    "xl": f"{_W3}2008/05/skos-xl#",
    "dct": "http://purl.org/dc/terms/",
    "obo": OBO_PURL,
    "oio": "http://www.geneontology.org/formats/oboInOwl#",
    "ncit": "http://ncicb.nci.nih.gov/xml/owl/EVS/Thesaurus.owl#",
    "esco": "http://data.europa.eu/esco/model#",
}


def _iris(names: str) -> set[str]:
    return {_PREFIXES[prefix] + rest for prefix, rest in (n.split(":") for n in names.split())}


_PREDICATES = {
    "name": "skos:prefLabel xl:prefLabel",
    "label": "rdfs:label",
    "exact": "skos:altLabel xl:altLabel skos:hiddenLabel xl:hiddenLabel oio:hasExactSynonym "
    "obo:IAO_0000118 ncit:P90",
    "narrow": "oio:hasNarrowSynonym",
    "related": "oio:hasRelatedSynonym oio:hasSynonym",
    "broad": "oio:hasBroadSynonym",
    "definition": "skos:definition obo:IAO_0000115 ncit:P97",
    "comment": "rdfs:comment skos:scopeNote dct:description",
    "wording": "xl:literalForm rdf:value esco:nodeLiteral",  # of a name or a note that is a node
    "type": "rdf:type",
    "parent": "rdfs:subClassOf skos:broader",
    "child": "skos:narrower",
    "same_as": "skos:exactMatch owl:sameAs owl:equivalentClass oio:hasAlternativeId oio:id",
    "xref": "oio:hasDbXref",
    "namespace": "oio:hasOBONamespace",
    "notation": "skos:notation",
    "obsolete": "owl:deprecated",
    "replaced_by": "obo:IAO_0100001 dct:isReplacedBy",
    "replaces": "dct:replaces",
}
_ROLES = {iri: role for role, names in _PREDICATES.items() for iri in _iris(names)}
_INVERSES = {"child": "parent", "replaces": "replaced_by"}
_TEXTS = {"name", "label", "definition", "comment", *terms.SCOPES}
_TERM_TYPES = _iris("owl:Class rdfs:Class owl:NamedIndividual skos:Concept")
_OBSOLETE_TYPES = _iris("owl:DeprecatedClass oio:ObsoleteClass")
_OTHER_TYPES = _iris(
    "owl:Ontology owl:ObjectProperty owl:DatatypeProperty owl:AnnotationProperty rdf:Property "
    "owl:TransitiveProperty owl:SymmetricProperty owl:FunctionalProperty rdfs:Datatype "
    "skos:ConceptScheme skos:Collection skos:OrderedCollection xl:Label"
)
_VOCABULARIES = (_W3, _PREFIXES["oio"])

_PIECE = 1 << 16  # characters; the first piece shows a file's syntax
_XML = re.compile(r"\s*<([?!]|[\w:.-]+\s)")
_XML_DECLARATION = re.compile(r"^\s*<\?xml\s[^>]*>")
_NOT_RDF = {
    "OWL/XML": re.compile(r"<(owl:)?Ontology\s[^>]*\bontologyIRI=|<(owl:)?(Prefix\s|Declaration>)"),
    "OWL's functional syntax": re.compile(r"^\s*(Prefix|Ontology)\s*\(", re.M),
    "OWL's Manchester syntax": re.compile(r"\A(\s*#.*\n)*\s*(Prefix|Ontology):\s"),
}
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def read(text: IO[str], kind: str, language: str | None) -> Iterator[tuple[int, Any]]:
    """A term's row is its place among the terms."""
    nodes: dict[str, Term] = {}
    wordings: dict[str, list[tuple[str, str]]] = {}
    for subject, predicate, value, _ in _triples(text, kind):
        role = _ROLES.get(predicate.value)
        if role is None or not isinstance(value, Literal | NamedNode | BlankNode):
            continue
        own, other, tag = subject.value, value.value.strip(), ""
        if isinstance(value, Literal):
            tag = (value.language or "").lower()
        elif role in _TEXTS:
            tag = "node"
        elif isinstance(value, BlankNode):  # a restriction, or another class with no name
            continue
        if role == "wording":
            wordings.setdefault(own, []).append((other, tag))
        elif other and isinstance(subject, NamedNode):
            if role in _INVERSES:
                role, own, other = _INVERSES[role], other, own
            nodes.setdefault(own, Term(0)).facts.append((role, other, tag))
    found: dict[str, Term] = {}
    for iri, node in nodes.items():
        if not iri.startswith(_VOCABULARIES) and _OTHER_TYPES.isdisjoint(node.values("type")):
            node.facts = [*_facts(iri, node, wordings)]
            node.row, node.url = len(found) + 1, iri if iri.startswith("http") else ""
            found[short_id(iri)] = node
    yield from terms.rows(found, language)


def _facts(
    iri: str, node: Term, wordings: dict[str, list[tuple[str, str]]]
) -> Iterator[terms.Fact]:
    for role, value, tag in node.facts:
        if role == "comment" and iri.startswith(OBO_PURL):  # there, an editor's remark
            continue
        if tag == "node":
            yield from ((role, *wording) for wording in wordings.get(value, ()) if wording[0])
        elif role in ("type", "parent") and value in _OBSOLETE_TYPES:
            yield "obsolete", "true", ""
        elif role in ("type", "parent"):
            if not value.startswith(_VOCABULARIES):
                yield "parent", short_id(value), ""
        elif role in ("same_as", "replaced_by"):
            yield role, short_id(value), ""
        elif role != "obsolete" or value.lower() in ("true", "1"):
            yield role, value, tag
    is_declared = node.values("parent") or not _TERM_TYPES.isdisjoint(node.values("type"))
    if is_declared and not node.values("name", "label"):
        # Many ontologies name a class only in its IRI. One that ends in a code is defined elsewhere.
        ending = unquote(re.split("[#/:]", iri)[-1])
        if re.search(r"[^\W\d_]{2}", ending) and not re.search(r"\d{3}", ending):
            yield "label", _WORD_BREAK.sub(" ", ending).strip(), ""


def _triples(text: IO[str], kind: str) -> Iterator[Any]:
    start = text.read(_PIECE)
    for other, pattern in _NOT_RDF.items():
        if pattern.search(start):
            raise InputError(
                f"it is in {other}, which is not read; save it as RDF/XML or Turtle, "
                "with Protégé or `robot convert`"
            )
    # A .owl file may be either, and Turtle includes N-Triples.
    is_xml = kind == "rdfxml" and _XML.match(start)
    syntax = RdfFormat.RDF_XML if is_xml else RdfFormat.TURTLE
    # The text is decoded already, whatever encoding its declaration names.
    pieces = chain([_XML_DECLARATION.sub("", start)], iter(lambda: text.read(_PIECE), ""))
    stream: Any = _Joined(_checked_xml(pieces, "<!ENTITY" in start) if is_xml else pieces)
    try:
        yield from parse(stream, syntax, lenient=True)
    except (SyntaxError, expat.ExpatError) as error:
        raise InputError(f"it is not valid {syntax.name}: {error.args[0]}") from None


def _checked_xml(pieces: Iterable[str], has_entities: bool) -> Iterator[str]:
    """With its entities written out. pyoxigraph misses those in a namespace, gives no line for an
    error, and takes a file that is cut short for a whole one.
    """
    parser, written = expat.ParserCreate(), io.StringIO()
    if has_entities:
        writer: Any = XMLGenerator(written)
        parser.StartElementHandler, parser.EndElementHandler = (
            writer.startElement,
            writer.endElement,
        )
        parser.CharacterDataHandler = writer.characters
    for piece in chain(filter(None, pieces), [""]):
        parser.Parse(piece, not piece)
        yield written.getvalue() if has_entities else piece
        written.seek(0)
        written.truncate()


class _Joined(io.TextIOBase):
    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces, self._current = filter(None, pieces), io.StringIO()

    def read(self, size: int | None = -1) -> str:
        if text := self._current.read(size):
            return text
        self._current = io.StringIO(next(self._pieces, ""))
        return self._current.read(size)
