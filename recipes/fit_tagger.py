"""Train the built-in model's tagger.

    python recipes/fit_tagger.py DATA WORK

`typevec/builtin/README.md` says what it learns from. WORK keeps the teacher's labels.
"""

import argparse
import logging
from pathlib import Path

from tagger_sets import marked_texts

from typevec.model.folder import BUILT_IN, Model
from typevec.training.tagging import fit_tagger, read_steps

EPOCHS = 4

parser = argparse.ArgumentParser(description=__doc__)
for name in ("data", "work"):
    parser.add_argument(name, type=Path)
args, model = parser.parse_args(), Model.load(BUILT_IN)
logging.basicConfig(level=logging.INFO)
steps = [
    step for _, texts in marked_texts(args.data, args.work) for step in read_steps(model, texts)
]
fit_tagger(model, steps, EPOCHS).save(BUILT_IN)
