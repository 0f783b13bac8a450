"""The templates that hold words of a sentence, each as the wikitext that it stands for.

Every other template is taken for a box or a note. A dump's own templates mostly call Lua.
"""

import calendar
import re
from collections import defaultdict
from collections.abc import Callable

# By name, or by number from "1". One that is not given is empty.
Arguments = defaultdict[str, str]

_SIGNS = {
    "nbsp|nbs|sp|space|spaces|thinsp|hairsp|hair space|wbr": " ",
    "ndash|en dash|endash|nsndns|--": "–",
    "mdash|em dash|emdash|mdashb": "—",
    "snd|snds|spnd|sndash|spaced ndash|spaced en dash|dash": " – ",
    "nbh|nbhyph|hyphen": "-",
    "·|dot|middot|•|bull": " · ",
    "'|`": "&#39;",
    "'s": "&#39;s",
    "!|pipe": "&#124;",
    "=": "=",
    r"m s\.l\.m\.": "m s.l.m.",
}
_RANGE = re.compile(r"(to|and|or|by|x|×|-|–|\+/-|±|\+)(\(-\))?,?")
_NUMBER = re.compile(r"[-−+]?[\d.,/+]+")
_MONTHS = {str(number): name for number, name in enumerate(calendar.month_name) if number}


def expand(name: str, arguments: Arguments) -> str:
    """`name` is in lower case. Empty for a template that holds no words."""
    found = _NAMES.fullmatch(name)
    return _WRITERS[int(found.lastgroup[1:])](name, arguments) if found and found.lastgroup else ""


def _listed(a: Arguments) -> list[str]:
    return [a[key] for key in sorted(filter(str.isdecimal, a), key=int) if a[key]]


def _quantity(_: str, a: Arguments) -> str:
    """As in `10|to|20|km|mi` and `6|ft|2|in|m`: as it was measured, without what it converts to."""
    values, at = _listed(a), 1
    while at + 1 < len(values) and _RANGE.fullmatch(values[at]):
        at += 2
    while at + 2 < len(values) and _NUMBER.fullmatch(values[at + 1]):
        at += 2
    words = (
        re.sub(r"\(-\)|^(?=[CF]$)", lambda m: "" if m[0] else "°", v) for v in values[: at + 1]
    )
    return re.sub(" [-–] ", "–", " ".join(words))


def _ship(name: str, a: Arguments) -> str:
    prefix, ship, number, style = (
        (a["1"], a["2"], a["3"], a["4"])
        if name == "ship"
        else (name.upper(), a["1"], a["2"], a["3"])
    )
    full = f"{prefix} {ship}".strip()
    title = f"{full} ({number})" if number else full
    shown = {"1": number, "2": ship, "3": title.removeprefix(prefix)}.get(style, full)
    return ship and f"[[{title}|{shown}]]"


def _date(name: str, a: Arguments) -> str:
    date = " ".join(
        filter(None, [a["3"].lstrip("0"), _MONTHS.get(a["2"].lstrip("0"), a["2"]), a["1"]])
    )
    return a["alt"] or (f"{'as' if a['lc'] else 'As'} of {date}" if name == "as of" else date)


def _fraction(_: str, a: Arguments) -> str:
    *whole, top, bottom = ["1", *values] if len(values := _listed(a) or ["2"]) == 1 else values
    return " ".join([*whole, f"{top}/{bottom}"])


def _biography(_: str, a: Arguments) -> str:
    """It writes the first sentence of every life in the Italian Wikipedia."""
    ends = (", ".join(filter(None, [a[f"Luogo{e}"], a[f"Anno{e}"]])) for e in ("Nascita", "Morte"))
    life = " – ".join(filter(None, ends))
    work = ", ".join(filter(None, [a["Attività"], a["Attività2"], a["Attività3"]]))
    role = (
        f"è {'una' if a['Sesso'] == 'F' else 'un'} {work} {a['Nazionalità']}{a['PostNazionalità']}"
    )
    return f"{a['Nome']} {a['Cognome']} ({life}) {(a['FineIncipit'] or role).rstrip(' .')}. "


_KINDS: dict[str, Callable[[str, Arguments], str]] = {
    **{names: lambda _, a, sign=sign: sign for names, sign in _SIGNS.items()},
    r"lang-[a-z-]+|nowrap|nobr|nobreak|small|smaller|big|larger|sup|sub|em|strong|var|nobold|noitalic"
    r"|sc|smallcaps|small caps|abbr|tooltip|vanchor|visible anchor|unicode|polytonic|math|mvar|nts"
    r"|citation needed span|clarify span|citazione necessaria|chiarire|tutto attaccato|exp": (
        lambda _, a: a["1"] or a["text"]
    ),
    "lang|langx|langue|native name|script": lambda _, a: a["2"] or a["text"],
    "transl|tlit|translit|transliteration|resize": lambda _, a: "".join(_listed(a)[-1:]),
    "nihongo|nihongo foot|nihongo2|nihongo3": lambda _, a: a["1"] or a["3"] or a["2"],
    "zh": lambda _, a: a["c"] or a["s"] or a["t"] or a["p"] or a["1"],
    "sic|typo|not a typo|chem|chem2": lambda _, a: "".join(_listed(a)),
    "angbr|angle bracket": lambda _, a: f"⟨{a['1']}⟩",
    "ill|interlanguage link|interlanguage link multi|link-interwiki": (
        lambda _, a: f"[[{a['1']}|{a['lt'] or a['1']}]]"
    ),
    "flag|flagcountry|flagu": lambda _, a: f"[[{a['1']}|{a['name'] or a['1']}]]",
    "ship|hms|hmas|hmcs|hmnzs|hmt|hmy|uss|usns|usat|uscgc|sms|ss|rms|mv|ms|ins|rfa": _ship,
    "sclass2?": lambda _, a: f"[[{a['1']}-class {a['2']}]]",
    "convert|cvt|converti": _quantity,
    "val": lambda _, a: f"{a['1']}{a['e'] and '×10^'}{a['e']} {a['u'] or a['ul']}".strip(),
    "unité|nombre|date|date-|date de naissance|date de décès": lambda _, a: " ".join(
        _listed(a)[:3]
    ),
    "as of|(birth|death|start|end) date( and age)?": _date,
    r"circa|c\.": lambda _, a: f"c. {a['1']}".strip(),
    r"us\$|usd": lambda _, a: f"US${a['1']}",
    "frac|sfrac|fraction": _fraction,
    "formatnum:.*": lambda name, _: name.partition(":")[2],
    "bio": _biography,
}
_NAMES = re.compile("|".join(f"(?P<k{at}>{names})" for at, names in enumerate(_KINDS)))
_WRITERS = [*_KINDS.values()]
