"""These run only where there is a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import dense

from typevec import Encoder
from typevec.runtime.devices import why_no_cuda, why_no_tensorrt

needs_cuda = pytest.mark.skipif(bool(why_no_cuda()), reason="needs CUDA")
needs_tensorrt = pytest.mark.skipif(bool(why_no_tensorrt()), reason="needs TensorRT")
DEVICES = [pytest.param("cuda", marks=needs_cuda), pytest.param("tensorrt", marks=needs_tensorrt)]


@pytest.mark.parametrize("device", DEVICES)
def test_large_and_small_calls_from_threads_match_pytorch(device, tiny_model, cases, caplog):
    encoder, (mentions, expected) = Encoder.load(tiny_model, device=device), cases
    with ThreadPoolExecutor(4) as pool:
        large = pool.submit(dense, encoder, mentions * 1000)
        small = list(pool.map(lambda m: encoder.embed([m], top_k=200).to_numpy(), mentions * 5))
    assert np.abs(large.result() - np.tile(expected, (1000, 1))).max() < 0.02
    assert np.abs(np.concatenate(small) - np.tile(expected, (5, 1))).max() < 0.02
    assert encoder.precision == "fp16" and "WARNING" not in caplog.text
