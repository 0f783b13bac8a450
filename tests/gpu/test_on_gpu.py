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


@pytest.mark.parametrize("captures", ["0", "1"])
@pytest.mark.parametrize("device", DEVICES)
def test_large_and_small_calls_from_threads_match_pytorch(
    device, captures, tiny_model, cases, caplog, monkeypatch
):
    monkeypatch.setenv("TYPEVEC_CUDA_GRAPHS", captures)
    encoder, (mentions, expected) = Encoder.load(tiny_model, device=device), cases
    with ThreadPoolExecutor(4) as pool:
        large = pool.submit(dense, encoder, mentions * 1000)
        small = list(pool.map(lambda m: encoder.embed([m], top_k=200).to_numpy(), mentions * 5))
    assert np.abs(large.result() - np.tile(expected, (1000, 1))).max() < 0.02
    assert np.abs(np.concatenate(small) - np.tile(expected, (5, 1))).max() < 0.02
    assert encoder.precision == "fp16" and "WARNING" not in caplog.text


@needs_cuda
def test_the_callers_own_gpu_work_goes_on(tiny_model, cases, monkeypatch):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch sees no GPU")
    monkeypatch.delenv("TYPEVEC_CUDA_GRAPHS", raising=False)

    def embed():
        torch.ones(1, device=f"cuda:{last}")
        torch.cuda.set_device(last)
        encoder = Encoder.load(tiny_model, device="cuda")
        for mention in cases[0] * 5:
            encoder.embed([mention])
        return torch.cuda.current_device()

    last = torch.cuda.device_count() - 1
    with ThreadPoolExecutor(1) as pool:
        embedding = pool.submit(embed)
        while not embedding.done():
            assert torch.ones(1 << 20, device="cuda").sum().item() == 1 << 20
            torch.cuda.empty_cache()  # so that each turn allocates, which a capture forbids
    assert embedding.result() == last
