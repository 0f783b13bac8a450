"""What people use to match names. Each gives every query's best name, and its score from 0 to 1."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Best = tuple[np.ndarray, np.ndarray]


def _best(scores: Callable[[slice], np.ndarray], count: int) -> Best:
    blocks = (scores(slice(at, at + 256)) for at in range(0, count, 256))
    found = [(block.argmax(axis=1), block.max(axis=1)) for block in blocks]
    return np.concatenate([at for at, _ in found]), np.concatenate([best for _, best in found])


def tfidf(names: list[str], queries: list[str]) -> Best:
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    known, asked = vectoriser.fit_transform(names).T.tocsr(), vectoriser.transform(queries)
    return _best(lambda part: (asked[part] @ known).toarray(), len(queries))


def rapidfuzz(names: list[str], queries: list[str]) -> Best:
    from rapidfuzz import fuzz, process, utils

    how: dict[str, Any] = {"scorer": fuzz.token_sort_ratio, "processor": utils.default_process}
    return _best(
        lambda part: process.cdist(queries[part], names, workers=-1, **how) / 100, len(queries)
    )


@cache
def _minilm() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


def minilm(names: list[str], queries: list[str]) -> Best:
    known, asked = (
        _minilm().encode(own, batch_size=256, normalize_embeddings=True) for own in (names, queries)
    )
    return _best(lambda part: asked[part] @ known.T, len(queries))


def name_matching(names: list[str], queries: list[str]) -> Best:
    """With the settings of its own README."""
    import pandas as pd
    from name_matching.name_matcher import NameMatcher

    with warnings.catch_warnings(action="ignore"):
        matcher = NameMatcher(number_of_matches=1, legal_suffixes=True, top_n=50, verbose=False)
        matcher.set_distance_metrics(["bag", "typo", "refined_soundex"])
        matcher.load_and_process_master_data("name", pd.DataFrame({"name": names}), transform=True)
        found = matcher.match_names(pd.DataFrame({"name": queries}), "name")
    return found["match_index"].fillna(0).to_numpy(int), found["score"].fillna(0).to_numpy() / 100


MATCHERS = {
    "TF-IDF": tfidf,
    "rapidfuzz": rapidfuzz,
    "all-MiniLM-L6-v2": minilm,
    "name-matching": name_matching,
}
