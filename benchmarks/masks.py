"""What a mask costs and gains, and what rules do.

python benchmarks/masks.py DATA WORK      (after entities.py)

Masks are learnt on the development half of `candidates`, and scored on the other.
"""

import random
from itertools import islice
from pathlib import Path

import matplotlib.pyplot as plt
from common import arguments, is_development, linking_set, mentions_of, record, seconds

from typevec import Encoder, Index, Linker, Mask, Rules
from typevec.evaluation.linking import evaluate_linking
from typevec.evaluation.reduction import reduce_for_linking
from typevec.model.rules import Rule

SIZES, ROOT = (100, 300, 1000, 3000), Path(__file__).parents[1]

args, encoder = arguments(__doc__, "data", "work"), Encoder.load(device="cpu")
rows = linking_set(args.data, "candidates")
train, test = ([row for row in rows if is_development(row) == wanted] for wanted in (True, False))


def accuracy(mask: Mask | None) -> float:
    return evaluate_linking(Linker(encoder.with_mask(mask), cosine_only=True), test)["accuracy"]


learnt = {size: reduce_for_linking(Linker(encoder), train, size) for size in SIZES}
whole = accuracy(None)
curves = {
    "learnt": {size: accuracy(mask) for size, mask in learnt.items()},
    "most frequent types": {
        size: accuracy(Mask(dict.fromkeys(encoder.types[:size], 1))) for size in SIZES
    },
}
figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
for name, curve in curves.items():
    axes.plot(
        [*curve, len(encoder.types)],
        [100 * value for value in (*curve.values(), whole)],
        "o-",
        label=name,
    )
axes.set(xscale="log", xlabel="types kept", ylabel="accuracy by cosine alone, %")
axes.legend()
figure.savefig(ROOT / "docs/masks.png", dpi=110)

wikipedia, mentions = Index.load(args.work / "index"), mentions_of(rows)
entities, rng = list(islice(wikipedia, 0, 60_000, 20)), random.Random(0)
words = [word for mention in mentions for word in mention.text[:400].split()]
many = Rules(
    [
        Rule(
            "",
            {rng.choice(encoder.types): 1},
            [" ".join(words[at : at + 2])],
            rng.choice([None, rng.choice(mentions).words]),
        )
        for at in rng.sample(range(len(words)), 1000)
    ]
)
encoders = {
    "all": encoder,
    "masked": encoder.with_mask(learnt[1000]),
    "masked, top 32": encoder.with_mask(learnt[1000], 32),
    "rules": encoder.with_rules(many),
}
times = seconds({name: lambda e=e: e.embed(mentions) for name, e in encoders.items()})
names = ("type_ids.npy", "values.npy")
sizes = {
    n: Index.build(entities, e).catalogue.parts[0].segment.about
    for n, e in encoders.items()
    if n != "rules"
}
vector_bytes = {n: sum(about.files[name][0] for name in names) for n, about in sizes.items()}

ruled = Linker(
    encoder.with_rules(Rules.load(ROOT / "examples/rules.toml")),
)
reports = {"development": evaluate_linking(ruled, train), "test": evaluate_linking(ruled, test)}
results = {
    "accuracy": {"all types": whole, **curves},
    "accuracy, 1,000 types and top 32": evaluate_linking(
        Linker(encoders["masked, top 32"], cosine_only=True), test
    )["accuracy"],
    "embed_speed_over_all": {name: times["all"] / time for name, time in times.items()},
    "mentions_that_a_rule_fired_on": sum(map(bool, many.fired(mentions))) / len(mentions),
    "vector_bytes_over_all": {
        name: size / vector_bytes["all"] for name, size in vector_bytes.items()
    },
    "example rules": {
        half: {k: r[k] for k in ("accuracy_without_rules", "accuracy", "rules")}
        for half, r in reports.items()
    },
}
record("masks", results)
