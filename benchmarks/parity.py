"""Exported graphs against PyTorch: the starter's reference outputs, and published encoders.

python benchmarks/parity.py STARTER_MODEL
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from common import arguments, read_rows, record
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

from typevec import Encoder, Entity, Mention, export_model

ENCODERS = (
    "google-bert/bert-base-cased FacebookAI/roberta-base FacebookAI/xlm-roberta-base "
    "distilbert/distilbert-base-uncased answerdotai/ModernBERT-base"
)
TEXTS = [
    "Oslo is the capital of Norway.",
    "Zoë Smith met the 🎾 coach in São Paulo on a wet Tuesday.",
]


def checks(checkpoint: Path, output: Path) -> dict[str, object]:
    graphs = export_model(checkpoint, output, targets=["cpu", "cuda"])
    return {
        g.parity.precision: vars(g.parity) | {"passed": g.parity.passed, "on": g.checked_on}
        for g in graphs
    }


def starter(checkpoint: Path, work: Path) -> dict[str, object]:
    results = checks(checkpoint, work / "model")
    encoder, worst = Encoder.load(work / "model", precision="fp32"), 0.0
    for row in read_rows(checkpoint / "expected.jsonl"):
        for case in row.get("mentions", [row]):
            item = (
                Mention(row["text"], case["start"], case["end"])
                if "text" in row
                else Entity(row["name"], row.get("description", ""))
            )
            found = dict(encoder.embed([item]).top(0, 128))
            worst = max(worst, *(abs(found[name] - p) for name, p in case["expected"].items()))
    return {"fp32_largest_error": worst, **results}


def published(name: str, work: Path) -> dict[str, object]:
    """With a random head, whose logits spread about as a trained one's do."""
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(shutil.copytree(snapshot_download(name, allow_patterns=files), work / "in"))
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    hidden = []
    for text in TEXTS:
        inputs = tokenizer(text, return_tensors="pt")
        own = slice(inputs.char_to_token(0), inputs.char_to_token(text.index(" ") - 1) + 1)
        with torch.no_grad():
            hidden.append(model(**inputs).last_hidden_state[0, own].mean(0).numpy())
    weight = np.random.default_rng(0).standard_normal((2000, len(hidden[0])), np.float32)
    weight *= 2 / np.linalg.norm(hidden, axis=1).mean()
    save_file(
        {"weight": weight, "bias": np.full(2000, -4, np.float32)}, folder / "head.safetensors"
    )
    (folder / "types.txt").write_text("\n".join(map(str, range(2000))))
    results = checks(folder, work / "model")
    mentions = [Mention(text, 0, text.index(" ")) for text in TEXTS]
    found = next(Encoder.load(work / "model", precision="fp32").stream_dense(mentions))
    return {
        "fp32_largest_error": np.abs(found - 1 / (1 + np.exp(4 - hidden @ weight.T))).max(),
        **results,
    }


args, results = arguments(__doc__, "starter"), {}
for name in ["starter", *ENCODERS.split()]:
    with tempfile.TemporaryDirectory() as work:
        results[name] = (
            starter(args.starter, Path(work)) if name == "starter" else published(name, Path(work))
        )
record("parity", results)
