"""The usual script that joins a sheet to a table by name: TF-IDF, with `sparse_dot_topn`.

python benchmarks/tfidf_join.py SHEET.csv TABLE.csv OUTPUT.csv
"""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sparse_dot_topn import sp_matmul_topn


class Join:
    def __init__(self, names: Sequence[str]) -> None:
        self._vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
        self._known = self._vectoriser.fit_transform(names).T.tocsr()

    def __call__(self, names: Sequence[str]) -> Any:
        """Each name's five best, on all cores."""
        asked = self._vectoriser.transform(names)
        return sp_matmul_topn(asked, self._known, 5, sort=True, n_threads=os.cpu_count())


if __name__ == "__main__":
    sheet, table = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in sys.argv[1:3])
    found = Join(table["name"])(sheet["name"])
    best = found.argmax(axis=1).A1
    sheet["entity"], sheet["score"] = (
        table["id"].to_numpy()[best],
        found.max(axis=1).toarray()[:, 0],
    )
    sheet.to_csv(sys.argv[3], index=False)
