"""Write public sets in EntEval's layout. They stand in for its own data, and are not comparable to it.

python benchmarks/stand_ins.py DATA FOLDER
"""

import csv
import json
import random
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from common import Json, arguments, is_development, linking_set, read_rows

SPLITS = ("train", "dev", "test")
MOST = 2000  # examples a split


def write(path: Path, examples: Iterable[Iterable[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        "\t".join(" ".join(str(cell).split()) for cell in example) + "\n" for example in examples
    )
    path.write_text("".join(lines), "utf-8")


def spanned(text: str, start: int, end: int, reach: int = 10**6) -> list[object]:
    """A sentence, and a span in tokens."""
    before, words = text[:start].split()[-reach:], text[start:end].split()
    return [
        " ".join([*before, *words, *text[end:].split()[:reach]]),
        len(before),
        len(before) + len(words),
    ]


def ufet(data: Path, folder: Path) -> None:
    for source, name in zip(SPLITS, ("train", "valid", "test"), strict=True):
        rows = read_rows(data / f"typing/ufet/{source}.json")
        texts = [(" ".join([*r["left_context_token"], ""]), r["mention_span"], r) for r in rows]
        write(
            folder / f"ET/{name}.txt",
            (
                [
                    *spanned(
                        " ".join([left + words, *r["right_context_token"]]),
                        len(left),
                        len(left + words),
                    ),
                    *r["y_str"],
                ]
                for left, words, r in texts
            ),
        )


def gap(data: Path, folder: Path) -> None:
    for source, name in zip(("development", "validation", "test"), SPLITS, strict=True):
        lines: list[list[object]] = []
        for row in list(
            csv.DictReader(open(data / f"probing/gap/gap-{source}.tsv"), delimiter="\t")
        )[: MOST // 2]:
            for side in "AB":
                for key in ("Pronoun", side):
                    start = int(row[f"{key}-offset"])
                    lines.append(spanned(row["Text"], start, start + len(row[key]), 30))
                lines += [[int(row[f"{side}-coref"].upper() == "TRUE")], []]
        write(folder / f"CAP/same/{name}.txt", lines)


def creak(data: Path, folder: Path) -> None:
    def examples(name: str) -> list[list[object]]:
        rows = [
            r for r in read_rows(data / f"probing/creak/{name}.json") if r["entity_mention_loc"]
        ]
        spans = [(r["label"], spanned(r["sentence"], *r["entity_mention_loc"][0])) for r in rows]
        return [[int(label == "true"), *span] for label, span in spans if span[1] < span[2]]

    train = examples("train")
    for name, part in zip(
        SPLITS, (train[: 2 * MOST], train[-MOST // 2 :], examples("dev")), strict=True
    ):
        write(folder / f"EFP/{name}.txt", part)


def fewrel(data: Path, folder: Path, described: dict[str, str]) -> None:
    by_lower = {name.lower(): description for name, description in described.items()}
    relations = json.loads((data / "probing/fewrel/val_wiki.json").read_text())
    pairs = list(
        {(name, r["h"][0], r["t"][0]): 0 for name, rows in relations.items() for r in rows}
    )
    random.Random(0).shuffle(pairs)
    rows = [[*pair, *(by_lower.get(name, "") for name in pair[1:])] for pair in pairs[: 2 * MOST]]
    print(f"FewRel: {sum(bool(d) for r in rows for d in r[3:]) / len(rows) / 2:.0%}  described")
    for name, part in zip(
        SPLITS, (rows[:MOST], rows[MOST : MOST + 500], rows[MOST + 500 :]), strict=True
    ):
        write(folder / f"ERT/{name}.txt", part)


def candidates(data: Path, folder: Path) -> None:
    def examples(rows: list[Json]) -> Iterable[list[object]]:
        for row, mention in ((r, m) for r in rows for m in r["mentions"]):
            offered = sorted(mention["candidates"], key=lambda c: c["name"] != mention["gold"])
            if offered and offered[0]["name"] == mention["gold"]:
                text, start, end = spanned(row["text"], mention["start"], mention["end"], 25)
                yield [
                    start,
                    end,
                    text,
                    "-",
                    *(f"{c['prior']}|||{c['name']}|||{c['description']}" for c in offered),
                ]

    rows = linking_set(data, "candidates")
    first = [row for row in rows if is_development(row)]
    parts = (
        [r for at, r in enumerate(first) if at % 4],
        first[::4],
        [r for r in rows if not is_development(r)],
    )
    for name, part in zip(("train", "testa", "testb"), parts, strict=True):
        write(folder / f"conll-yago/{name}.final.txt", examples(part))


def similarity(data: Path, folder: Path, described: dict[str, str]) -> None:
    lines = (data / "probing/kore/KORE.txt").read_text().splitlines()
    names = [
        (line[0] != "\t", unquote(line.split("/resource/")[1]).replace("_", " "))
        for line in lines
        if line.strip()
    ]
    write(
        folder / "KORE/all.txt",
        (["@@" if heads else "@", n, described.get(n, "")] for heads, n in names),
    )
    print(f"KORE: {sum(n in described for _, n in names) / len(names):.0%}  described")
    for kind in ("relatedness", "similarity"):
        rows = list(
            csv.DictReader(open(data / f"probing/wikisrs/WikiSRS_{kind}.csv"), delimiter="\t")
        )
        pairs = [
            [r["Mean"], *own, *(described.get(n, "") for n in own)]
            for r in rows
            for own in [(r["String1"], r["String2"])]
        ]
        write(folder / f"wikisrs/WikiSRS_{kind}.csv.pro", pairs)
        print(
            f"WikiSRS {kind}: {sum(bool(d) for p in pairs for d in p[3:]) / len(pairs) / 2:.0%}  described"
        )


args = arguments(__doc__, "data", "folder")
descriptions = {
    e["name"]: e["description"] for e in read_rows(args.data / "wikipedia/entities.jsonl.gz")
}
for convert in (ufet, gap, creak, candidates):
    convert(args.data, args.folder)
for convert_described in (fewrel, similarity):
    convert_described(args.data, args.folder, descriptions)
