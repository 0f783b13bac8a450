"""List the words that English mostly writes in lower case, commonest first.

python recipes/common_words.py DATA/wikipedia/passages.jsonl.gz typevec/names/common_words.txt
"""

import gzip
import re
import sys
from collections import Counter
from pathlib import Path

import orjson
from typevec.names.spelling import fold

LEAST_USES = 15
LEAST_SHARE = 0.15  # of a word's uses inside a sentence


def main(passages: str, output: str) -> None:
    uses: Counter[str] = Counter()
    for line in gzip.open(passages):
        uses.update(re.findall(r"(?<=[\w,] )[A-Za-z]+(?:'[a-z]+)?", orjson.loads(line)["text"]))
    words = [
        fold(word)
        for word, count in uses.most_common()
        if word.islower()
        and count >= max(LEAST_USES, LEAST_SHARE * (count + uses[word.capitalize()]))
    ]
    Path(output).write_text("\n".join(dict.fromkeys(words)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
