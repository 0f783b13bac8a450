"""The loss of one batch: the types' cross-entropy, and the optional losses on links."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from typevec.embedding.encoder import Encoder
from typevec.evaluation.figures import macro_scores, predict_types
from typevec.model.type_names import TypeIds
from typevec.records import Entity, Item, Mention
from typevec.training.augment import roughen
from typevec.training.corpus import Corpus, Example
from typevec.training.network import Network
from typevec.training.settings import Settings

_SHARPNESS = 8.0  # of the choice between a gold entity and its namesake
_BAG_CHARACTERS = 300


class Objective(torch.nn.Module):
    def __init__(
        self, network: Network, settings: Settings, corpus: Corpus, teacher: Encoder | None
    ) -> None:
        super().__init__()
        self.network = network
        self._settings, self._corpus, self._teacher = settings, corpus, teacher
        self.ids = TypeIds(network.types)
        if teacher:
            ours = [self.ids.get(name) for name in teacher.types]
            self._from_teacher = np.array([-1 if at is None else at for at in ours])

    def forward(self, batch: Sequence[Example], rng: random.Random) -> torch.Tensor:
        """A sum over types, and a mean over the batch."""
        settings, network = self._settings, self.network
        items = [roughen(e.item, rng) if rng.random() < settings.augment else e.item for e in batch]
        hidden = network.pool(items)
        logits = network.head(hidden).float()
        weight = logits.new_tensor(settings.positive_weight)
        loss = functional.binary_cross_entropy_with_logits(
            logits, self.targets(batch), reduction="sum", pos_weight=weight
        )
        if settings.rival_weight:
            rivals = rival_loss(batch, logits, self._corpus, rng, self._vectors)
            loss = loss + settings.rival_weight * rivals
        if settings.hyperlink_loss:
            loss = loss + self._hyperlinks(batch, hidden)
        return loss / len(batch)

    def targets(self, batch: Sequence[Example], taught: bool = True) -> torch.Tensor:
        """The larger of the label and the teacher's probability, [batch, types].

        Labels travel sparse, and are spread on the device.
        """
        targets = self.network.head.bias.new_zeros(len(batch), len(self.network.types))
        if (
            self._teacher and taught
        ):  # it sees each item as it was, which is the point of roughening
            vectors = self._teacher.embed([example.item for example in batch])
            columns = self._from_teacher[vectors.type_ids]
            rows, places = np.nonzero((columns >= 0) & (vectors.probabilities > 0))
            targets[rows, columns[rows, places]] = targets.new_tensor(
                vectors.probabilities[rows, places]
            )
        labelled = np.array(
            [(row, at) for row, e in enumerate(batch) for at in self.ids(e.types)], np.int64
        )
        targets[tuple(labelled.reshape(-1, 2).T)] = 1
        return targets

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> dict[str, float]:
        """Macro precision, recall and F1 against the examples' own labels."""
        counts = []
        self.network.eval()
        for at in range(0, len(examples), 64):
            batch = examples[at : at + 64]
            predicted = predict_types(self._vectors([e.item for e in batch]).cpu().numpy())
            gold = self.targets(batch, taught=False).cpu().numpy() > 0
            counts.append([(predicted & gold).sum(axis=1), predicted.sum(axis=1), gold.sum(axis=1)])
        shared, predicted_count, gold_count = np.concatenate(counts, axis=1)
        with np.errstate(invalid="ignore"):
            return macro_scores(shared, predicted_count, gold_count, (gold_count > 0).astype(float))

    def _vectors(self, items: Sequence[Item]) -> torch.Tensor:
        return self.network.head(self.network.pool(items)).float().sigmoid()

    def _hyperlinks(self, batch: Sequence[Example], hidden: torch.Tensor) -> torch.Tensor:
        """EntEval's: each end of a link predicts the other's bag of words."""
        rows: list[int] = []
        golds: list[Entity] = []
        contexts: list[str] = []
        for at, example in enumerate(batch):
            mention, gold = example.item, example.gold
            if isinstance(mention, Mention) and gold and gold.description:
                reach = _BAG_CHARACTERS // 2 * (self._settings.hyperlink_loss == "context")
                rows.append(at)
                golds.append(gold)
                contexts.append(mention.text[max(0, mention.start - reach) : mention.end + reach])
        if not rows:
            return hidden.new_zeros(())
        descriptions = [gold.description[:_BAG_CHARACTERS] for gold in golds]
        return self._bag(0, hidden[rows], descriptions) + self._bag(
            1, self.network.pool(golds), contexts
        )

    def _bag(self, direction: int, vectors: torch.Tensor, texts: list[str]) -> torch.Tensor:
        network = self.network
        scores = (
            network.to_words[direction](vectors) @ network.encoder.get_input_embeddings().weight.T
        )
        bags = network.sequencer.tokenizer.ids(texts)
        rows = [row for row, bag in enumerate(bags) for _ in bag]
        shares = scores.new_tensor([1 / len(bags[row]) for row in rows], dtype=torch.float32)
        return -(
            scores.float().log_softmax(-1)[rows, [word for bag in bags for word in bag]] * shares
        ).sum()


def rival_loss(
    batch: Sequence[Example],
    logits: torch.Tensor,
    corpus: Corpus,
    rng: random.Random,
    vectors_of: Callable[[Sequence[Entity]], torch.Tensor],
) -> torch.Tensor:
    """A mention's vector should be nearer its gold entity than another of the same name."""
    found = [(at, e.gold, rival) for at, e in enumerate(batch) if (rival := corpus.rival(e, rng))]
    if not found:
        return logits.new_zeros(())
    rows, golds, rivals = zip(*found, strict=True)
    entities = vectors_of([*golds, *rivals]).view(2, len(rows), -1)
    cosines = functional.cosine_similarity(logits[list(rows)].sigmoid(), entities, dim=-1)
    return functional.softplus(_SHARPNESS * (cosines[1] - cosines[0])).sum()
