"""The card of a trained model. It names files without their folders, since models get shared."""

from pathlib import Path

from typevec import __version__
from typevec.model.folder import Spec
from typevec.training.settings import Settings
from typevec.training.snapshots import Position

_SHOWN = (
    "layers epochs batch_size learning_rate head_learning_rate positive_weight augment rival_weight "
    "hyperlink_loss seed"
).split()


def model_card(
    settings: Settings, spec: Spec, types: int, examples: int, position: Position
) -> str:
    teacher = settings.teacher or settings.model
    facts = {
        "architecture": f"{spec.architecture}, {spec.pooling} pooling, up to {spec.max_tokens} tokens",
        "types": f"{types:,}, in types.txt",
        "started from": _name(settings.model or settings.encoder or "built-in"),
        "data": f"{', '.join(map(_name, settings.data))} ({examples:,} examples)",
        "entities": settings.entities and _name(settings.entities),
        "teacher": teacher and f"{_name(teacher)}, so the targets are partly model-labelled",
        "steps": f"{position.step:,}",
        **{name.replace("_", " "): getattr(settings, name) for name in _SHOWN},
    }
    lines = [
        "# A typevec typing model\n",
        f"Trained with typevec {__version__}. Use it with `--model`, or with `Encoder.load`.\n",
        "| | |\n| --- | --- |",
        *(f"| {name} | {value} |" for name, value in facts.items() if value is not None),
    ]
    if position.scores:
        last = position.scores[-1]
        rows = _name(settings.dev) if settings.dev else "the one page in twenty that was held out"
        lines.append(
            f"\nOn {rows}: a mean cosine of {last['cosine']:.3f} with the teacher's vectors."
            if settings.layers
            else f"\nOn {rows}: macro precision {last['precision']:.1%}, recall {last['recall']:.1%} "
            f"and F1 {last['f1']:.1%}."
        )
    lines.append("\nThe terms of the starting model and of the data apply to this model too.")
    return "\n".join(lines) + "\n"


def _name(source: str) -> str:
    return Path(source).resolve().name if Path(source).exists() else source
