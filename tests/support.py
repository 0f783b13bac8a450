"""Tiny random checkpoints, and references that share no code with the package."""

import csv
import json
import random
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import typevec

EXAMPLES = Path(__file__).parents[1] / "examples"
PACKAGE = Path(typevec.__file__).parent
PROSE = (PACKAGE / "export" / "sentences.txt").read_text("utf-8").translate({91: None, 93: None})
WORDS = sorted({word for word in PROSE.split() if word.isascii() and word.isalpha()})
TYPES = [f"type {number}" for number in range(200)]


def read_jsonl(source):
    text = source if isinstance(source, str) else Path(source).read_text("utf-8")
    return [json.loads(line) for line in text.split("\n") if line]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def zero_the_middle(path, size=64):
    content = bytearray(Path(path).read_bytes())
    content[len(content) // 2 : len(content) // 2 + size] = bytes(size)
    Path(path).write_bytes(content)


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def mention_rows(count: int, seed: int = 0):
    rng = random.Random(seed)
    texts = (sentence(rng, rng.randint(2, 9)) for _ in range(count))
    return [{"text": text, "start": 0, "end": text.index(" ")} for text in texts]


def make_tokenizer(family: str) -> Tokenizer:
    if family in ("bert", "distilbert", "modernbert", "electra"):
        return Tokenizer.from_file(str(PACKAGE / "builtin" / "tokenizer.json"))
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    if family == "roberta":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=900, special_tokens=special, initial_alphabet=alphabet
        )
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(vocab_size=500, special_tokens=special, unk_token="<unk>")
    tokenizer.train_from_iterator(PROSE.splitlines(), trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    return tokenizer


def make_checkpoint(folder: Path, family: str, seed: int = 0, **config) -> Path:
    """A Hugging Face encoder with a type head. No weight or bias is left at 0 or 1."""
    import torch
    import transformers

    torch.manual_seed(seed)
    tokenizer = make_tokenizer(family)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 64
    if family == "modernbert":
        ids = {"pad": 0, "bos": 101, "cls": 101, "eos": 102, "sep": 102}
        sizes |= {"local_attention": 16, **{f"{name}_token_id": i for name, i in ids.items()}}
    if "roberta" in family:
        sizes |= {"type_vocab_size": 1, "max_position_embeddings": 514}
    settings = transformers.AutoConfig.for_model(
        family, vocab_size=tokenizer.get_vocab_size(), **sizes | config
    )
    encoder = transformers.AutoModel.from_config(settings)
    with torch.no_grad():
        for parameter in encoder.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    encoder.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    rng = np.random.default_rng(seed)
    head = {"weight": rng.normal(0, 0.3, (len(TYPES), 32)), "bias": rng.normal(-1, 1, len(TYPES))}
    save_file({k: v.astype(np.float32) for k, v in head.items()}, folder / "head.safetensors")
    (folder / "types.txt").write_text("\n".join(TYPES) + "\n")
    return folder


class Reference:
    """A checkpoint, run in PyTorch one row at a time."""

    def __init__(self, folder: Path):
        import transformers

        self.encoder = transformers.AutoModel.from_pretrained(folder).eval()
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.head = load_file(folder / "head.safetensors")

    def run(self, ids, pooled, segments=None):
        import torch

        inputs = {"input_ids": torch.tensor([ids])}
        if segments and getattr(self.encoder.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.tensor([segments])
        with torch.no_grad():
            hidden = self.encoder(**inputs).last_hidden_state[0, pooled].mean(0).numpy()
        return 1 / (1 + np.exp(-(self.head["weight"] @ hidden + self.head["bias"])))

    def span(self, text, start, end):
        encoding = self.tokenizer.encode(text)
        pooled = [i for i, (a, b) in enumerate(encoding.offsets) if a < end and b > start]
        return self.run(encoding.ids, pooled)

    def pair(self, first, second, pooling):
        encoding = self.tokenizer.encode(first, second)
        name = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence == 0]
        pooled = {"cls": [0], "mean": list(range(len(encoding.ids))), "span": name}[pooling]
        return self.run(encoding.ids, pooled, encoding.type_ids)


def dense(encoder, items):
    return np.concatenate(list(encoder.stream_dense(items)))


def cosines(first, second, weights=1.0):
    """The paper's masked cosine between the rows of two dense arrays."""
    first, second = first.astype(float), second.astype(float)
    lengths = np.sqrt((first**2 * weights).sum(1))[:, None] * np.sqrt((second**2 * weights).sum(1))
    return (first * weights) @ second.T / lengths
