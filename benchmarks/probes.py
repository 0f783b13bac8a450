"""Type vectors against the hidden vector and a plain encoder, under EntEval's probes.

python benchmarks/probes.py FOLDER      (EntEval's own data, or what stand_ins.py wrote)
"""

from collections.abc import Sequence

import numpy as np
import torch
from common import arguments, record

from typevec import Encoder
from typevec.evaluation.coreference import evaluate_coreference, read_pairs
from typevec.evaluation.enteval import evaluate_enteval
from typevec.records import Item
from typevec.training.network import Network, load_encoder

args = arguments(__doc__, "folder", plain="sentence-transformers/all-MiniLM-L6-v2")
encoder, (module, tokenizer, _) = Encoder.load(), load_encoder(args.plain)
network = Network(module, tokenizer, ["none"], {"architecture": "span", "pooling": "span"}).eval()


@torch.inference_mode()
def plain(items: Sequence[Item]) -> np.ndarray:
    """The mean of the last layer over the mention's or the name's tokens."""
    texts = [getattr(item, "text", None) or getattr(item, "description", "") for item in items]
    order = sorted(range(len(items)), key=lambda at: (len(texts[at]), texts[at]))
    with torch.autocast("cpu", torch.bfloat16):
        parts = [
            network.pool([items[at] for at in order[i : i + 32]]) for i in range(0, len(order), 32)
        ]
    return torch.cat(parts).float().numpy()[np.argsort(order)]


embedders = {"type vectors": encoder.weighted, "hidden vector": encoder.hidden, args.plain: plain}
results = {
    name: evaluate_enteval(args.folder, embed).to_json() for name, embed in embedders.items()
}
pairs = (read_pairs(args.folder, split=split) for split in ("test", "dev"))
record(
    "probes",
    results | {"coreference by threshold": evaluate_coreference(encoder, *pairs).to_json()},
)
