"""Text to vectors on the CPU, against PyTorch and sentence-transformers, on the `candidates` documents.

python benchmarks/embedding.py DATA
"""

import numpy as np
import torch
from common import arguments, linking_set, mentions_of, record, seconds, typevec
from sentence_transformers import SentenceTransformer

from typevec import Encoder
from typevec.runtime import batches
from typevec.training.network import Network, from_typevec

CONTEXT = 150  # characters each side, for a model that reads a pair a mention

args = arguments(__doc__, "data")
mentions = mentions_of(linking_set(args.data, "candidates"))
encoder, exact = Encoder.load(device="cpu"), Encoder.load(device="cpu", precision="fp32")
module, tokenizer, model = from_typevec(encoder.model)
network = Network(
    module, tokenizer, model.types, {"architecture": "span", "pooling": "span"}
).eval()
network.start_head(np.zeros(0), model)
peer = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


@torch.inference_mode()
def pytorch() -> None:
    """The same weights and the same shared windows, sorted, 32 a batch."""
    sequences = network.sequencer(mentions)
    lengths = np.diff(sequences.bounds)
    order = np.argsort(-lengths, kind="stable")
    for at in range(0, len(order), 32):
        vectors = np.flatnonzero(np.isin(sequences.pools[:, 0], order[at : at + 32]))
        feed = batches.feed(sequences, vectors, batches.BatchPolicy(0, 0, 128))
        network.head(network.run(feed)).topk(128).values.sigmoid().numpy()


def pairs() -> None:
    texts = [(m.words, m.text[max(0, m.start - CONTEXT) : m.end + CONTEXT]) for m in mentions]
    peer.encode([f"{words} [SEP] {context}" for words, context in texts], batch_size=32)


times = seconds(
    {
        "typevec": lambda: encoder.embed(mentions),
        "typevec fp32": lambda: exact.embed(mentions),
        "PyTorch fp32": pytorch,
        "sentence-transformers": pairs,
    }
)
found, expected = (e.embed(mentions).to_numpy() for e in (encoder, exact))
cosines = (
    (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)
)
results = {
    "mentions": len(mentions),
    "typevec_is_faster_by": {name: time / times["typevec"] for name, time in times.items()},
    "int8_cosine_with_fp32": {
        "mean": cosines.mean(),
        "first_percentile": np.percentile(cosines, 1),
    },
    "types_command_seconds": min(
        typevec("types", "We flew to Paris.", "--mention", "Paris")[0] for _ in range(5)
    ),
}
record("embedding", results)
