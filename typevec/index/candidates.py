"""Approximate search: FAISS proposes from a reduced copy, and the sparse vectors rescore."""

import logging
import math
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from typevec.index.sparse import UnitVectors, best_first, exact_search, pair_cosines
from typevec.support import storage
from typevec.support.turns import GPU

log = logging.getLogger(__name__)

# The first dimensions are principal components. The rest are a random projection of what those
# miss, which is the rare types that tell near neighbours apart.
_DIMENSIONS, _PRINCIPAL = 384, 128
_TARGET_RECALL = 0.97
_RECALL_QUERIES, _RECALL_AT = 300, 10
_EFFORTS = [(8, 40), (16, 48), (24, 56), (32, 64), (48, 80), (64, 100), (96, 160), (128, 256)]
_EFFORTS += [(256, 512), (512, 1024), (1024, 2048)]
_GPU_LIMIT = 2048  # on neighbours and on probes
_BLOCK = 32_768


@dataclass(frozen=True)
class Settings:
    """For ten neighbours, `probes` of `lists` are scanned and `rescored` candidates are rescored."""

    lists: int
    probes: int
    rescored: int
    recall: float = 0.0

    def scaled(self, effort: float) -> "Settings":
        return replace(
            self, probes=math.ceil(effort * self.probes), rescored=math.ceil(effort * self.rescored)
        )


@dataclass(frozen=True)
class _Resources:
    """FAISS's streams and scratch memory on a GPU, up to 1.5 GiB, which end with their last index."""

    raw: Any


_RESOURCES: WeakValueDictionary[int, _Resources] = WeakValueDictionary()
_GPU_LOCK = threading.Lock()  # indexes that share resources take one caller at a time among them


class Candidates:
    def __init__(self, stored: UnitVectors, basis: np.ndarray, index: Any) -> None:
        self._stored, self._basis, self._index = stored, basis, index
        self._copies: dict[int, tuple[_Resources, Any]] = {}
        self._failed_gpus: set[int] = set()

    @classmethod
    def build(cls, stored: UnitVectors) -> "Candidates":
        import faiss

        random = np.random.default_rng(0)
        lists = 2 ** round(math.log2(1.7 * math.sqrt(len(stored))))
        sample = stored[np.sort(random.choice(len(stored), min(len(stored), 40 * lists), False))]
        basis = _basis(sample, random)
        # The reduced vectors have length 1, so distance ranks as the inner product does, and
        # FAISS's lists are better for it: the same recall takes half the probes.
        index = faiss.index_factory(_DIMENSIONS, f"IVF{lists},PQ{_DIMENSIONS // 2}x4fs")
        index.cp.niter = index.pq.cp.niter = 8
        index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
        candidates = cls(stored, basis, index)
        index.train(candidates._reduce(sample))
        candidates._fill(index)
        return candidates

    def save(self, index_file: Path, basis_file: Path) -> None:
        import faiss

        storage.save_array(basis_file, self._basis)
        with index_file.open("wb") as file:  # through Python, which reports a full disk
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))

    def tune(self) -> Settings:
        """The least effort that reaches the target, with its recall on other entities."""
        size = len(self._stored)
        rows = np.random.default_rng(1).choice(size, min(size, 2 * _RECALL_QUERIES), replace=False)
        queries, no_rows = self._stored[rows], np.zeros(0, np.int64)
        # Each finds itself first, which does not count.
        least = exact_search(queries, self._stored, _RECALL_AT + 1, no_rows)[1][:, -1:]

        def recall(settings: Settings, part: slice) -> float:
            _, cosines = self.search(queries[part], _RECALL_AT + 1, no_rows, settings)
            return float((cosines[:, 1:] >= least[part] - 1e-6).mean())

        for probes, rescored in _EFFORTS:
            settings = Settings(self._index.nlist, min(probes, self._index.nlist), rescored)
            if recall(settings, slice(0, None, 2)) >= _TARGET_RECALL:
                break
        return replace(settings, recall=round(recall(settings, slice(1, None, 2)), 4))

    def search(
        self,
        queries: UnitVectors,
        k: int,
        dead: np.ndarray,
        settings: Settings,
        gpu: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `exact_search`, to which a query goes if too few of its candidates are alive."""
        import faiss

        scale = max(1, k / (_RECALL_AT + 1))
        probes = min(settings.lists, round(settings.probes * math.sqrt(scale)))
        wanted = min(round(settings.rescored * scale), len(self._stored))
        reduced, rows = self._reduce(queries), None
        if gpu is not None and gpu < faiss.get_num_gpus() and max(wanted, probes) <= _GPU_LIMIT:
            rows = self._search_gpu(gpu, reduced, wanted, probes)
        if rows is None:
            how = faiss.SearchParametersIVF(nprobe=probes)
            _, rows = self._index.search(reduced, wanted, params=how)
        usable = (rows >= 0) & ~np.isin(rows, dead)
        cosines = np.full(rows.shape, -1, np.float32)
        cosines[usable] = pair_cosines(queries, np.nonzero(usable)[0], self._stored, rows[usable])
        rows, cosines = best_first(rows, cosines, k)
        short = np.flatnonzero(usable.sum(axis=1) < max(k, wanted // 2))
        if len(short):
            rows[short], cosines[short] = exact_search(queries[short], self._stored, k, dead)
        return rows, cosines

    def _search_gpu(
        self, gpu: int, reduced: np.ndarray, wanted: int, probes: int
    ) -> np.ndarray | None:
        """None once FAISS has failed there, as it does when the GPU is full."""
        with _GPU_LOCK, GPU.shared(gpu):
            if gpu in self._failed_gpus:
                return None
            try:
                if gpu not in self._copies:
                    self._copies[gpu] = self._copy_to(gpu)
                index = self._copies[gpu][1]
                index.nprobe = probes
                return index.search(reduced, wanted)[1]
            except RuntimeError as error:
                log.warning("Searching on the CPU, since FAISS failed on GPU %d: %s", gpu, error)
                self._failed_gpus.add(gpu)
                self._copies.pop(gpu, None)
                return None

    def _copy_to(self, gpu: int) -> tuple["_Resources", Any]:
        """FAISS has no 4-bit codes there, so the same lists are filled again with 8-bit vectors."""
        import faiss

        quantizer = faiss.clone_index(self._index.quantizer)
        eight_bit = faiss.ScalarQuantizer.QT_8bit
        index = faiss.IndexIVFScalarQuantizer(quantizer, _DIMENSIONS, self._index.nlist, eight_bit)
        index.train(self._reduce(self._stored[:: max(1, len(self._stored) // _BLOCK)]))
        resources = _RESOURCES.get(gpu) or _Resources(faiss.StandardGpuResources())
        _RESOURCES[gpu] = resources
        index = faiss.index_cpu_to_gpu(resources.raw, gpu, index)
        self._fill(index)
        return resources, index

    def _fill(self, index: Any) -> None:
        for start in range(0, len(self._stored), _BLOCK):
            index.add(self._reduce(self._stored[start : start + _BLOCK]))

    def _reduce(self, vectors: UnitVectors) -> np.ndarray:
        import faiss

        reduced: np.ndarray = vectors.matrix() @ self._basis
        faiss.normalize_L2(reduced)
        return reduced


def _basis(sample: UnitVectors, random: np.random.Generator) -> np.ndarray:
    """[types, dimensions], turned at random so that every part of a code carries as much."""
    matrix = sample.matrix()
    axes = random.standard_normal((sample.width, _PRINCIPAL), np.float32)
    for _ in range(4):
        axes = np.linalg.qr(matrix.T @ (matrix @ axes))[0]
    left = _DIMENSIONS - axes.shape[1]
    rest = random.standard_normal((sample.width, left), np.float32) / np.float32(math.sqrt(left))
    rest -= axes @ (axes.T @ rest)
    turn = np.linalg.qr(random.standard_normal((_DIMENSIONS, _DIMENSIONS), np.float32))[0]
    return np.ascontiguousarray(np.hstack([axes, rest]) @ turn, np.float32)
