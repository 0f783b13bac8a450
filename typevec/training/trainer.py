"""The training loop, on one device or, through accelerate, on several."""

import logging
import math
import random
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from typevec.embedding.encoder import Encoder
from typevec.errors import DeviceError, InputError, ModelError
from typevec.export.checkpoint import choose_layout
from typevec.export.sources import load_model
from typevec.files.source import Reject
from typevec.jobs.task import as_flags
from typevec.linking.ranker import FILE as RANKER
from typevec.model.folder import read_types
from typevec.model.type_names import TypeIds
from typevec.support import storage
from typevec.training import snapshots
from typevec.training.card import model_card
from typevec.training.corpus import Corpus, Example
from typevec.training.network import Network, from_typevec, load_encoder
from typevec.training.objective import Objective
from typevec.training.settings import Settings
from typevec.training.shallow import Imitation, add_tagger, keep_layers
from typevec.training.snapshots import Position

log = logging.getLogger(__name__)

_WARM_UP = 0.06
_SCORINGS = 10  # in a run
_TEACHER_TYPES = 256


@dataclass(frozen=True)
class Machine:
    """How a run is carried out. These may change when it resumes."""

    device: str = "auto"
    precision: str = "auto"
    save_every: float = 300  # seconds
    restart: bool = False


def train(
    settings: Settings,
    output: Path,
    machine: Machine | None = None,
    *,
    reject: Reject | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[dict[str, float]]:
    """Write a model folder, and return its development scores along the way."""
    machine = machine or Machine()
    storage.refuse_existing(output)
    accelerator = _accelerator(machine)
    leads = accelerator.is_main_process
    if settings.layers:
        _check_shallow(settings)
    torch.manual_seed(settings.seed)
    teacher_source = settings.teacher or settings.model
    corpus = Corpus(
        settings, teacher_source is not None, reject if leads else (reject and (lambda bad: None))
    )
    teacher = None
    if teacher_source:
        where = (
            f"cuda:{accelerator.local_process_index}"
            if accelerator.device.type == "cuda"
            else "cpu"
        )
        try:
            teacher = Encoder.load(teacher_source, device=where, top_k=_TEACHER_TYPES)
        except DeviceError as error:
            log.warning("The teacher runs on the CPU: %s", error)
            teacher = Encoder.load(teacher_source, device="cpu", top_k=_TEACHER_TYPES)
    network = _start(settings, corpus, teacher).to(accelerator.device)
    copied = teacher if settings.layers else None
    objective: Objective | Imitation = (
        Imitation(network, settings, corpus, copied)
        if copied
        else Objective(network, settings, corpus, teacher)
    )
    optimiser = _optimiser(network, settings)
    rates = [group["lr"] for group in optimiser.param_groups]

    snapshot = output.resolve().with_name(f".{output.resolve().name}.training")
    identity = as_flags(asdict(settings))
    if settings.reading.header is None:  # as a run that release 0.1.0 began records it
        del identity["--reading"]["header"]
    identity |= {"--data": corpus.checksum, "number of processes": accelerator.num_processes}
    position = Position()
    if snapshot.exists() and not machine.restart:
        position = snapshots.load(snapshot, network, optimiser, identity)
        log.info("Resuming after step %d", position.step)
    log.info(
        "Training %s types on %s examples, on %s",
        *(f"{n:,}" for n in (len(network.types), corpus.size)),
        accelerator.device,
    )
    wrapped, stepper = accelerator.prepare(objective, optimiser)

    total, saved = math.ceil(settings.epochs * corpus.size), time.monotonic()
    for batches in _rounds(corpus, position, accelerator.num_processes):
        if position.examples >= total:
            break
        size = sum(map(len, batches))
        done = (position.examples + size / 2) / total
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * max(0, min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))
        # Seeded by the step, so that a resumed run draws what an unbroken one would.
        rng = random.Random(f"{settings.seed} {position.step} {accelerator.process_index}")
        torch.manual_seed(rng.getrandbits(63))
        wrapped.train()
        loss = wrapped(batches[accelerator.process_index % len(batches)], rng)
        if not torch.isfinite(loss):
            raise ModelError(
                f"the loss is not finite at step {position.step}; lower the learning rate"
            )
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(network.parameters(), 5.0)
        stepper.step()
        stepper.zero_grad()
        position.step, position.examples = position.step + 1, position.examples + size
        if leads:
            progress(min(position.examples, total), total)
            if (
                corpus.development
                and position.examples * _SCORINGS // total
                > (position.examples - size) * _SCORINGS // total
            ):
                scores = objective.score(corpus.development)
                position.scores.append({"step": position.step, **scores})
                shown = (
                    f"cosine {scores['cosine']:.3f}" if copied else f"F1 {100 * scores['f1']:.1f}"
                )
                log.info("Step %d: loss %.3f, development %s", position.step, loss.item(), shown)
            if time.monotonic() - saved >= machine.save_every:
                snapshots.save(snapshot, network, optimiser, position, identity)
                saved = time.monotonic()
    if leads:
        with storage.atomic(output) as folder:
            network.write(folder, copied and (copied.model.stands_for or copied.model.fingerprint))
            if copied:
                examples = chain.from_iterable(corpus.batches(0))
                if (ranker := copied.model.folder / RANKER).exists():
                    shutil.copyfile(ranker, folder / RANKER)
                add_tagger(folder, copied, examples, str(accelerator.device))
            (folder / "README.md").write_text(
                model_card(settings, network.spec, len(network.types), corpus.size, position),
                "utf-8",
            )
        snapshot.unlink(missing_ok=True)
    accelerator.end_training()
    return position.scores


def _accelerator(machine: Machine) -> Accelerator:
    if machine.device == "cuda" and not torch.cuda.is_available():
        raise DeviceError("cuda cannot be used: this PyTorch sees no GPU")
    on_gpu = machine.device != "cpu" and torch.cuda.is_available()
    precision = machine.precision
    if precision == "auto":
        precision = "fp32" if not on_gpu else "bf16" if torch.cuda.is_bf16_supported() else "fp16"
    # A batch with no link leaves the hyperlink layers without a gradient.
    handlers = [DistributedDataParallelKwargs(find_unused_parameters=True)]
    mixed = "no" if precision == "fp32" else precision
    return Accelerator(cpu=not on_gpu, mixed_precision=mixed, kwargs_handlers=handlers)


def _optimiser(network: Network, settings: Settings) -> Any:
    if settings.layers:  # only matrices change, and Muon needs fewer steps for those
        matrices = [own for own in network.encoder.parameters() if own.requires_grad]
        how = {"weight_decay": 0, "momentum": 0.9, "adjust_lr_fn": "match_rms_adamw"}
        return torch.optim.Muon(matrices, settings.learning_rate, **how)
    heads = [*network.head.parameters(), *network.to_words.parameters()]
    groups = [
        {"params": network.encoder.parameters(), "lr": settings.learning_rate},
        {"params": heads, "lr": settings.head_learning_rate},
    ]
    return torch.optim.AdamW(groups, fused=True)


def _check_shallow(settings: Settings) -> None:
    if not settings.model:
        raise InputError("--layers needs --model, the model whose layers are kept")
    others = "types architecture pooling max_tokens hyperlink_loss".split()
    for flag in as_flags({name: None for name in others if getattr(settings, name)}):
        raise InputError(f"--layers keeps all else of --model as it is, and so takes no {flag}")


def _start(settings: Settings, corpus: Corpus, teacher: Encoder | None) -> Network:
    if settings.model and settings.encoder:
        raise InputError("start from --model, with its types, or from --encoder, but not both")
    if settings.model:
        encoder, tokenizer, origin = from_typevec(load_model(settings.model))
    else:
        encoder, tokenizer, origin = load_encoder(settings.encoder)
    if settings.layers and teacher and origin:
        keep_layers(encoder, settings.layers, origin, teacher.model)
    model = origin if settings.model else None
    known = model.types if model else teacher.types if teacher else ()
    types = read_types(Path(settings.types)) if settings.types else corpus.vocabulary(known)
    if settings.layers:
        types = known
    if not types:
        raise InputError("no label is common enough to be a type; lower --min-count")
    default = (model.spec.architecture, model.spec.pooling) if model else ("span", "span")
    architecture, pooling = choose_layout(*default, settings.architecture, settings.pooling)
    is_as_it_was = model is not None and (architecture, pooling) == default
    lessons = settings.layers, settings.augment, settings.rival_weight, settings.hyperlink_loss
    has_a_lesson = corpus.counts or any(lessons)
    if is_as_it_was and not has_a_lesson and settings.teacher in (None, settings.model):
        raise InputError(
            "no row has `types` or `categories`, nor a `gold` that has them in --entities, so the "
            "model would only copy itself. To learn from `gold` alone, run `typevec calibrate`, or "
            "pass --rival-weight 5"
        )
    layout: dict[str, Any] = {
        "architecture": architecture,
        "pooling": pooling,
        "max_tokens": settings.max_tokens
        or (model.spec.max_tokens if model and is_as_it_was else None),
    }
    network = Network(encoder, tokenizer, types, layout)
    ids, counts = TypeIds(types), np.full(len(types), 0.5)
    for name, uses in corpus.counts.items():
        if (at := ids.get(name)) is not None:
            counts[at] += uses
    if not teacher and counts.max() < 1:
        raise InputError(f"no row has a label that is in {settings.types}")
    network.start_head(np.minimum(counts / (corpus.size + 1), 0.9), model)
    return network


def _rounds(corpus: Corpus, position: Position, processes: int) -> Iterator[list[list[Example]]]:
    """A batch for each process, from `position` on, which is kept up to date."""
    while True:
        batches = islice(corpus.batches(position.epoch), position.batch, None)
        while some := list(islice(batches, processes)):
            position.batch += len(some)
            yield some
        position.epoch, position.batch = position.epoch + 1, 0
