"""The candidate stage's use of `faiss-gpu`, whose copy to a GPU is here the same index on the CPU."""

import faiss
import numpy as np
import pytest

from typevec.index.candidates import Candidates, Settings
from typevec.index.sparse import UnitVectors

SETTINGS = Settings(lists=32, probes=32, rescored=40)


@pytest.fixture(scope="module")
def built():
    rng = np.random.default_rng(0)
    ids = np.sort(rng.random((300, 200)).argsort(axis=1)[:, :16]).astype(np.int32)
    return Candidates.build(UnitVectors(ids, np.full(ids.shape, 0.25, np.float32), 200))


@pytest.fixture
def copies(monkeypatch):
    made = []

    def copy(resources, gpu, index):
        made.append((resources, gpu))
        return index

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 2)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", copy, raising=False)
    return made


def segment(built):
    return Candidates(built._stored, built._basis, built._index)


def nearest(candidates, gpu):
    queries, dead = candidates._stored[:3], np.zeros(0, np.int64)
    return candidates.search(queries, 1, dead, SETTINGS, gpu)[0].ravel().tolist()


def test_segments_share_each_gpus_resources(built, copies):
    first, second = segment(built), segment(built)
    for candidates, gpu in [(first, 0), (second, 0), (first, 1), (first, 0)]:
        assert nearest(candidates, gpu) == [0, 1, 2]
    assert [gpu for _, gpu in copies] == [0, 0, 1]
    assert copies[0][0] is copies[1][0] is not copies[2][0]


def test_a_full_gpu_leaves_the_search_to_the_cpu(built, copies, monkeypatch, caplog):
    def full(*_):
        raise RuntimeError("cudaMalloc error out of memory")

    monkeypatch.setattr(faiss, "index_cpu_to_gpu", full)
    candidates = segment(built)
    assert nearest(candidates, 0) == nearest(candidates, 0) == [0, 1, 2]
    assert caplog.text.count("Searching on the CPU") == 1
