"""One wiki's conventions: how it writes titles and addresses, and what a link's prefix means."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Literal
from urllib.parse import quote, unquote

TEMPLATES, CATEGORIES = 10, 14
_FILES = 6
_CANONICAL = {"file": _FILES, "image": _FILES, "template": TEMPLATES, "category": CATEGORIES}
# A dump lists no namespace's other names, such as `Bild`, but a file's own name gives it away.
_FILE_NAME = re.compile(
    r"\.(jpe?g|png|svg|gif|tiff?|webp|xcf|pdf|djvu|og[gav]|opus|flac|wav|mp3|midi?|webm|mpe?g|stl)$",
    re.I,
)
_PROJECTS = re.compile(
    r"[bcdmnqsvw]|wikt|voy|mw|wmf|meta|commons|species|doi|hdl|rfc|iso\d*-?\d*|arxiv|imdb\w+"
    r"|wi(ktionary|ki(books|data|news|pedia|quote|source|species|versity|voyage))"
)
_LANGUAGE = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")

Kind = Literal["page", "category", "hidden", "elsewhere"]


@dataclass(frozen=True)
class Wiki:
    """`name` is as Wikidata has it, such as `enwiki`. `namespaces` are by their names in lower case.

    A page's address is its title after `address`.
    """

    language: str = "en"
    name: str = ""
    address: str = ""
    namespaces: Mapping[str, int] = field(default_factory=dict)
    capitalises: bool = True

    @classmethod
    def wikipedia(cls, language: str) -> "Wiki":
        code = {"nb": "no", "yue": "zh-yue", "nan": "zh-min-nan", "gsw": "als"}.get(
            language, language.partition("-")[0]
        )
        return cls(language, f"{code.replace('-', '_')}wiki", f"https://{code}.wikipedia.org/wiki/")

    def title(self, written: str) -> str:
        """As MediaWiki compares them: no section, no underscores, and a capital first."""
        title = unicodedata.normalize("NFC", unquote(written)).partition("#")[0]
        title = " ".join(re.sub(r"[\u200e\u200f]", "", title).replace("_", " ").split())
        first = "İ" if title[:1] == "i" and self.language in ("tr", "az") else title[:1].title()
        return first + title[1:] if self.capitalises and len(first) == 1 else title  # not ß to Ss

    def url(self, title: str) -> str:
        return self.address and self.address + quote(title.replace(" ", "_"), safe="/:(),;@$!*")

    def calls(self, what: str, name: str) -> bool:
        """Whether this is one of the names that `languages.toml` has under `what`."""
        return bool(name and _names(self.language, what).fullmatch(name))

    def namespace(self, prefix: str) -> int | None:
        name = self.title(prefix).casefold()
        if self.calls("category", name):
            return CATEGORIES
        return self.namespaces.get(name, _CANONICAL.get(name))

    def link(self, written: str) -> tuple[Kind, str]:
        """What `[[written]]` leads to, and its name there.

        A picture is `hidden`, as is a link to the same page in another language.
        """
        is_inline, name = written.startswith(":"), written.lstrip(": ")
        prefix, colon, rest = name.partition(":")
        if not colon:
            return "page", name
        namespace = self.namespace(prefix)
        is_file = namespace == _FILES or (namespace is None and _FILE_NAME.search(rest))
        if not is_inline and (is_file or namespace == CATEGORIES):
            return "hidden" if is_file else "category", rest
        if namespace is not None:
            return "elsewhere", name
        if prefix == "w" or (is_inline and prefix == self.language):
            return self.link(f":{rest}")
        if _PROJECTS.fullmatch(prefix.lower()) and not (prefix.isupper() and rest[:1] == " "):
            return "elsewhere", self.link(f":{rest}")[1]
        if _LANGUAGE.fullmatch(prefix) and (is_inline or rest[:1] != " "):
            return "elsewhere" if is_inline else "hidden", rest
        return "page", name


@cache
def _names(language: str, what: str) -> re.Pattern[str]:
    tables = tomllib.loads(files(__package__).joinpath("languages.toml").read_text("utf-8"))
    code = "no" if language == "nb" else language.partition("-")[0]
    return re.compile("|".join(tables.get(own, {}).get(what, "") for own in ("en", code)), re.I)
