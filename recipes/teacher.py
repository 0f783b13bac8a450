"""The names that `dslim/bert-base-NER` finds in some texts. They are kept, since it is slow."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

TEACHER = "dslim/bert-base-NER"
_WINDOW, _OVERLAP, _TOKENS_A_BATCH = 256, 48, 4096

Found = list[tuple[int, int, str, float]]  # start, end, label and probability


def teach(texts: Sequence[str], work: Path) -> list[Found]:
    path = work / "teacher" / f"{zlib.crc32(repr(texts).encode()):x}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(_label(texts)))
    return [[*map(tuple, own)] for own in json.loads(path.read_text())]


@torch.inference_mode()
def _label(texts: Sequence[str]) -> list[Found]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TEACHER)
    model = transformers.AutoModelForTokenClassification.from_pretrained(TEACHER, dtype="bfloat16")
    how = {"max_length": _WINDOW, "stride": _OVERLAP, "return_overflowing_tokens": True}
    encoded = tokenizer([*texts], truncation=True, **how)
    windows, owners = encoded.encodings, encoded["overflow_to_sample_mapping"]
    order = sorted(range(len(windows)), key=lambda at: -len(windows[at]))
    words: list[dict[int, tuple[int, int, str, float]]] = [{} for _ in texts]
    while order:
        size = _TOKENS_A_BATCH // len(windows[order[0]])
        batch, order = order[:size], order[size:]
        ids = tokenizer.pad({"input_ids": [windows[at].ids for at in batch]}, return_tensors="pt")
        for at, chances in zip(batch, model(**ids).logits.float().softmax(-1).numpy(), strict=True):
            window, own = windows[at], words[owners[at]]
            for place, word in enumerate(window.word_ids):
                if word is not None and word != window.word_ids[place - 1]:
                    start, end = window.word_to_chars(word)
                    tag, room = int(chances[place].argmax()), min(place, len(window) - place)
                    if room > own.get(start, (-1,))[0] and window.tokens[place][:2] != "##":
                        own[start] = (
                            room,
                            end,
                            model.config.id2label[tag],
                            float(chances[place, tag]),
                        )
    return [_spans(own) for own in words]


def _spans(words: dict[int, tuple[int, int, str, float]]) -> Found:
    found: Found = []
    last = -1
    for start, (_, end, tag, chance) in sorted(words.items()):
        if tag[0] == "I" and found and found[-1][1] == last:
            found[-1] = found[-1][0], end, found[-1][2], min(chance, found[-1][3])
        elif tag != "O":
            found.append((start, end, tag[2:], chance))
        last = end
    return found
