"""Wikipedia categories -> types that mean something to a reader."""

import re
from collections import Counter
from collections.abc import Iterable

from typevec.names.words import common_words

_CUT = re.compile(r" (?=(?:in|from|for|of|by|involving|at|on) )")
_WORD = re.compile(r"[^\W_][\w'’+#-]*")
_PLACE = re.compile(r"\b(?:in|from|of) ([A-Z]\w+)(?=$|,| \()")
_YEAR = re.compile(r"(1\d|20)\d\ds?|\d\d?(st|nd|rd|th)-century")
# Words that say nothing of an entity by themselves.
_EMPTY = frozenset(
    """a about above across after against all along also among an and any are around as at away be
    been before being behind below between both but by can de del der des di do down du during each
    el et for from had has have having he her his how i ii iii in including into involving is it its
    iv jr just la le may more most no non not now of off on one only onto or other others out over
    own per she since so some st such than that the their them then there these they this those
    through throughout to under until up upon us use uses using van very via von was were what when
    where which while who whom whose will with within without would you two three four five six
    seven eight nine ten first second third fourth fifth sixth seventh eighth ninth tenth last next
    new old best good great greater big small large long short high higher highest low lower top
    upper major minor main general common current early late near far full half total overall
    various several multiple many much same different related known made held built written given
    found set won born shot led took take became become run means making way part parts type types
    kind kinds form forms name names title titles term terms number numbers end side level point
    case version results original important famous special regular primary secondary active
    individual present real open free double single ref list lists category categories article
    articles page pages topics terminology""".split()
)
# "of the Iowa House" and "of Technology alumni" are what a cut leaves of an institution's name.
_LOST_ITS_NAME = re.compile(
    r" (house|academy|school|borough|isle|alumni|faculty|recipients|inductees|politicians)$"
    r"|^of (fame|commons|wight|the kingdom|the republic|the university)$"
)
_SHORT_WORDS = frozenset({"tv", "uk", "dj", "ai"})


def split_category(category: str) -> list[str]:
    """The whole, its parts, and its first part's words, in the case that they were written in.

    "Provinces of Canada" also gives "Provinces" and "of Canada".
    """
    category = " ".join(category.split())
    head, *parts = _CUT.split(category)
    return list(dict.fromkeys([category, *parts, *_WORD.findall(head)]))


class Usage:
    """How a set of categories uses each word and part, which tells a type from a fragment."""

    def __init__(self, categories: Iterable[str]) -> None:
        self.whole: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._as_noun: Counter[str] = Counter()
        self._in_longer_name: Counter[str] = Counter()
        self._beside: dict[str, Counter[str]] = {}
        self._places: Counter[str] = Counter()
        for category in set(categories):
            self._count(" ".join(category.split()))

    def _count(self, category: str) -> None:
        self.whole.add(category.lower())
        self._places.update(place.lower() for place in _PLACE.findall(category))
        head = _CUT.split(category)[0]
        words = _WORD.findall(head)
        for at, word in enumerate(words):
            own, around = word.lower(), words[max(0, at - 1) : at] + words[at + 1 : at + 2]
            self._uses[own] += 1
            self._as_noun[own] += at == len(words) - 1 and (word.islower() or at == 0)
            self._in_longer_name[own] += word[0].isupper() and any(w[0].isupper() for w in around)
            self._beside.setdefault(own, Counter()).update(w.lower() for w in around)

    def is_readable(self, name: str) -> bool:
        """Whether a type, in lower case, says something by itself."""
        first, *rest = name.split(" ")
        if not name[0].isalnum() or "" in rest or re.search(r"\bwikipedia\b", name):
            return False
        if not rest:
            return self._is_readable_word(name)
        if not _CUT.match(f" {name}"):
            return rest[-1] not in ("the", "a", "and", "of", "to", "with")
        words = [word for word in rest if word != "the"]
        if not words or words[-1] in _EMPTY - {"i", "ii"} or _LOST_ITS_NAME.search(name):
            return False
        if all(word in common_words() for word in words) and words[-1] != "descent":
            # "in chemistry" stands alone. "in the city" and "of kings" need what was cut off.
            return first in ("in", "from") and rest[0] != "the"
        return not (
            len(words) == 1 and re.search(r"\D\d|^billboard", words[0])
        )  # a template's code

    def _is_readable_word(self, word: str) -> bool:
        if word[0].isdigit():
            return bool(_YEAR.fullmatch(word))
        if word in _EMPTY or (len(word) < 3 and word not in _SHORT_WORDS):
            return False
        uses, is_common = self._uses[word], word in common_words()
        if word in self.whole and not word.endswith("ed"):
            return True
        if is_common and word.endswith(("ed", "ly")) and word not in ("family", "assembly"):
            return False
        is_place = not is_common and (
            self._places[word] >= 3 or word.endswith(("ian", "ean", "can", "ese"))
        )
        if not uses or is_place or self._as_noun[word] >= min(3, uses / 2):
            return True
        # What nearly always has one neighbour, as "hip" and "Angeles" do, is half of a name.
        _, together = max(self._beside[word].items(), key=lambda pair: pair[1], default=("", 0))
        return together < 0.8 * uses and self._in_longer_name[word] < 0.8 * uses
