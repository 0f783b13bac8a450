"""Fit the built-in ranker, and those with which each family of catalogues is scored.

    python recipes/fit_ranker.py DATA WORK      (after benchmarks/entities.py)

`docs/linking.md` explains the method. WORK/rankers/FAMILY gets a ranker that has not seen FAMILY.
"""

import argparse
from pathlib import Path

from ranker_sets import Sets

from typevec import Encoder
from typevec.model.folder import BUILT_IN
from typevec.training.ranking import fit

STEPS = 5000
SCORED = ("fuzzy-joins", "abt-buy", "companies", "occupations", "phenotypes")
SCORED += ("us-towns", "dblp-acm", "restaurants")

parser = argparse.ArgumentParser(description=__doc__)
for name in ("data", "work"):
    parser.add_argument(name, type=Path)
args = parser.parse_args()
sets = [(own.family, own.make(), own.weight) for own in Sets(args.data, args.work, Encoder.load())]
fit([own[1:] for own in sets], STEPS).save(BUILT_IN)
for family in SCORED:
    fit([own[1:] for own in sets if own[0] != family], STEPS).save(args.work / "rankers" / family)
