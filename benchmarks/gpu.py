"""Text to top-k vectors with a BERT-large pair model of random weights, on UFET's sentences.

python benchmarks/gpu.py DATA
python benchmarks/gpu.py DATA --device cpu --layers 1 --rows 200     (a rehearsal; nothing is recorded)
"""

import tempfile
from pathlib import Path

import numpy as np
import transformers
from common import arguments, record, seconds
from safetensors.numpy import save_file

from typevec import Encoder, Mention, export_model
from typevec.files.source import Source
from typevec.model import BUILT_IN

args = arguments(__doc__, "data", device="cuda", layers=24, types=60_000, rows=300_000)
sentences = [
    m for row in Source(args.data / "typing/ufet/*.json", "embed").rows() for m in row.items
]
# A number on the end keeps the copies distinct, since repeats would be computed once.
copies = ((sentences[at % len(sentences)], at // len(sentences)) for at in range(args.rows))
mentions = [Mention(f"{m.text} {copy}", m.start, m.end) for m, copy in copies]
with tempfile.TemporaryDirectory() as work:
    folder = Path(work, "checkpoint")
    sizes = {"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
    transformers.BertModel(
        transformers.BertConfig(num_hidden_layers=args.layers, **sizes)
    ).save_pretrained(folder)
    weight = np.random.default_rng(0).standard_normal((args.types, 1024), np.float32) / 32
    save_file({"weight": weight}, folder / "head.safetensors")
    (folder / "types.txt").write_text("\n".join(map(str, range(args.types))))
    (folder / "tokenizer.json").write_bytes((BUILT_IN / "tokenizer.json").read_bytes())
    (checked,) = export_model(folder, Path(work, "model"), pooling="cls", targets=[args.device])
    encoder = Encoder.load(Path(work, "model"), device=args.device)
    time = seconds({"": lambda: sum(map(len, encoder.stream(mentions)))}, rounds=2)[""]
results = {
    "where": encoder.where,
    "parity": vars(checked.parity),
    "mentions_a_second": args.rows / time,
}
record("gpu", results) if args.device == "cuda" else print(results)
