"""Type vectors against the hidden vector and a plain encoder, under EntEval's probes.

python benchmarks/probes.py FOLDER [--tasks ET,ESR]

FOLDER is EntEval's own data, or what stand_ins.py wrote. With --tasks, the other tasks keep their
stored figures.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from common import Json, arguments, record

from typevec import Encoder, Mention
from typevec.evaluation.coreference import evaluate_coreference, read_pairs
from typevec.evaluation.enteval import evaluate_enteval
from typevec.evaluation.probes import Embed
from typevec.records import Item
from typevec.training.network import Network, load_encoder

STORED = Path(__file__).parent / "results/probes.json"
WITH_ENTITIES = ("NED", "ERT", "ESR")

args = arguments(__doc__, "folder", plain="sentence-transformers/all-MiniLM-L6-v2", tasks="")
tasks = args.tasks.upper().replace(",", " ").split()
results = json.loads(STORED.read_text())["results"] if tasks else {}
encoder, (module, tokenizer, _) = Encoder.load(), load_encoder(args.plain)
network = Network(module, tokenizer, ["none"], {"architecture": "span", "pooling": "span"}).eval()


@torch.inference_mode()
def plain(items: Sequence[Item]) -> np.ndarray:
    """The mean of the last layer over a mention's tokens, or over a whole description's."""
    spans = [i if isinstance(i, Mention) else Mention(i.name, 0, len(i.name)) for i in items]
    order = sorted(range(len(spans)), key=lambda at: (len(spans[at].text), spans[at].text))
    with torch.autocast("cpu", torch.bfloat16):
        parts = [
            network.pool([spans[at] for at in order[i : i + 32]]) for i in range(0, len(order), 32)
        ]
    return torch.cat(parts).float().numpy()[np.argsort(order)]


def constant(items: Sequence[Item]) -> np.ndarray:
    """It leaves a probe only the commonest labels, and in NED the prior."""
    return np.ones((len(items), 1))


def measure(name: str, embed: Embed, groups: Sequence[str], with_names: bool = False) -> None:
    found = evaluate_enteval(args.folder, embed, groups, with_names=with_names).to_json()
    earlier: Json = results.get(name, {"intervals": {}, "not_found": []})
    results[name] = earlier | found
    results[name]["intervals"] = earlier["intervals"] | found["intervals"]
    lacking = {*earlier["not_found"], *found["not_found"]} - set(found)
    results[name]["not_found"] = sorted(lacking)


measure("type vectors", encoder.weighted, tasks)
measure("hidden vector", encoder.hidden, tasks)
measure(args.plain, plain, tasks)
measure("constant vector", constant, ())
if named := [task for task in WITH_ENTITIES if task in tasks or not tasks]:
    measure("type vectors, with names", encoder.weighted, named, with_names=True)
if "CAP" in tasks or not tasks:
    pairs = (read_pairs(args.folder, split=split) for split in ("test", "dev"))
    results["coreference by threshold"] = evaluate_coreference(encoder, *pairs).to_json()
record("probes", results)
