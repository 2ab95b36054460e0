"""Fits the reader's two models, calibrates them, and writes them into the package.

It needs PyTorch (`pip install --group training`) and the folder of data sets.
"""

import argparse
import os
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from afterword import reader
from afterword.reader.labels import FLAGS, KINDS, SIDES, STANCES, TRAITS
from training import examples
from training.backbones import MiniLM, Words
from training.examples import Example
from training.labelled import threads_in

_BATCH_TOKENS, _LONE_SENTENCES = 800, 1_000
# Each head's columns, in groups: whether they are a choice of one, and their weight in the loss.
_GROUPS = (
    ("message", slice(len(KINDS)), True, 1.0),
    ("message", slice(len(KINDS), -len(SIDES)), False, 0.7),
    ("message", slice(-len(SIDES), None), False, 0.4),
    ("sentence", slice(len(STANCES)), True, 1.0),
    ("sentence", slice(len(STANCES), -len(FLAGS)), False, 0.6),
    ("sentence", slice(-len(FLAGS), None), False, 0.8),
    ("token", slice(2), False, 0.15),
)
_SIDES = tuple(group[:2] for group in (_GROUPS[2], _GROUPS[4]))


class Model(nn.Module):
    def __init__(self, backbone: MiniLM | Words) -> None:
        super().__init__()
        self.backbone, width = backbone, backbone.width
        self.heads = nn.ModuleDict(
            {
                "message": nn.Linear(3 * width, len(KINDS) + len(TRAITS) + len(SIDES)),
                "sentence": nn.Linear(2 * width, len(STANCES) + len(SIDES) + len(FLAGS)),
                "token": nn.Linear(width, 2),
            }
        )
        for name, columns, is_choice, _ in _GROUPS[:-1]:
            self.heads[name].bias.data[columns] = 0 if is_choice else -3

    def forward(self, batch: Sequence[Example]) -> dict[str, tuple[Tensor, Tensor]]:
        """Return each head's scores and targets."""
        windows = [one.window for one in batch]
        ids = pad_sequence([torch.tensor(one.ids) for one in windows], True, -1)
        framing = torch.tensor([one.framing for one in windows])[:, None]
        vectors = self.backbone(ids.clamp(min=0), torch.arange(ids.shape[1]) < framing, ids >= 0)
        vectors = functional.dropout(vectors, 0.1, self.training)
        tokens = [rows[: len(one.ids)] for rows, one in zip(vectors.unbind(), windows, strict=True)]
        wholes, sentences = [], []
        for rows, window in zip(tokens, windows, strict=True):
            wholes.append(torch.cat([rows[0], _pooled(rows[window.framing :])]))
            sentences += [_pooled(rows[at]) for _, at in window.sentences]
        pairs = {
            "message": (torch.stack(wholes), np.stack([one.message for one in batch])),
            "sentence": (torch.stack(sentences), np.concatenate([one.sentences for one in batch])),
            "token": (torch.cat(tokens), np.concatenate([one.tokens for one in batch])),
        }
        return {
            name: (self.heads[name](rows), torch.tensor(targets))
            for name, (rows, targets) in pairs.items()
        }


def _pooled(rows: Tensor) -> Tensor:
    return torch.cat([rows.mean(0), rows.amax(0)])


def _loss(scores: Tensor, targets: Tensor, is_choice: bool) -> Tensor:
    if is_choice:
        scores, targets = scores[known := targets[:, 0] >= 0], targets[known]
        return -scores.log_softmax(1).masked_fill(targets == 0, -1e4).logsumexp(1).sum()
    known = targets >= 0
    return functional.binary_cross_entropy_with_logits(
        scores[known], targets[known], None, reduction="sum"
    )


def _ranking_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Have the right sides beat the others. Each is so rare that by itself it is learned slowly."""
    scores, targets = scores[has_any := targets.amax(1) > 0], targets[has_any]
    rivals = scores.masked_fill(targets > 0, -1e4).logsumexp(1, True)
    return (
        functional.softplus(rivals - scores) * targets / targets.sum(1, True).sqrt()
    ).sum() * 0.7


def _resume(model: Model, file: Path) -> None:
    with np.load(file) as stored:
        for at, pair in enumerate(zip(model.backbone.down, model.backbone.up, strict=True)):
            for name, weights in zip(("down", "up"), pair, strict=True):
                weights.data = torch.tensor(stored[f"{name}{at}"]).float()
        for name, head in model.heads.items():
            head.weight.data = torch.tensor(stored[f"{name}_head"].T).float().contiguous()
            head.bias.data = torch.tensor(stored[f"{name}_bias"])


def _batches(given: Sequence[Example], chance: random.Random) -> Iterator[list[Example]]:
    """Windows of about one length go together, so that little is padding."""
    batch: list[Example] = []
    for one in sorted(given, key=lambda one: len(one.window.ids) * chance.uniform(0.95, 1.05)):
        batch.append(one)
        if len(batch) * len(one.window.ids) >= _BATCH_TOKENS:
            yield batch
            batch = []


def _fit(model: Model, threads: Sequence[examples.Thread], epochs: int) -> None:
    chance, lone, batches = random.Random(len(threads)), examples.lone_sentences(), []
    for _ in range(epochs):
        each = examples.varied([*threads, *chance.sample(lone, _LONE_SENTENCES)], chance)
        found = [one for thread in each for one in examples.of(thread, model.backbone.tokenize)]
        epoch = list(_batches(found, chance))
        batches += chance.sample(epoch, len(epoch))
    optimiser = torch.optim.AdamW(
        model.parameters(), model.backbone.rate, weight_decay=0.02, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 60, 1) * (1 - step / len(batches))
    )
    began, recent = time.monotonic(), 0.0
    for step, batch in enumerate(batches, 1):
        said = model(batch)
        loss = sum(
            weight * _loss(said[name][0][:, columns], said[name][1][:, columns], is_choice)
            for name, columns, is_choice, weight in _GROUPS
        )
        loss += sum(
            _ranking_loss(*(one[:, columns] for one in said[name])) for name, columns in _SIDES
        )
        optimiser.zero_grad()
        (loss / 32).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimiser.step()
        schedule.step()
        recent += loss.item() / 100
        if step % 100 == 0:
            print(
                f"{step} of {len(batches)}: loss {recent:.1f}, {time.monotonic() - began:.0f} s",
                flush=True,
            )
            recent = 0


@torch.no_grad()
def _calibrate(model: Model, threads: Sequence[examples.Thread]) -> None:
    """Scale each group of scores so that its chances fit threads that the model never saw."""
    model.eval()
    found = [one for thread in threads for one in examples.of(thread, model.backbone.tokenize)]
    said = [model(batch) for batch in _batches(found, random.Random(0))]
    for name, columns, is_choice, _ in _GROUPS:
        scores, targets = (torch.cat([one[name][at][:, columns] for one in said]) for at in (0, 1))
        losses = {
            scale: float(_loss(scores * scale, targets, is_choice))
            for scale in np.arange(0.3, 1.3, 0.05).tolist()
        }
        best = min(losses, key=losses.__getitem__)
        print(f"{name} {columns.start or 0}: scaled by {best:.2f}, loss {losses[best]:.0f}")
        model.heads[name].weight[columns] *= best
        model.heads[name].bias[columns] *= best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["network", "words"])
    parser.add_argument("--data", type=Path, default=os.environ.get("AFTERWORD_DATA"))
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--rate", type=float, help="the highest learning rate")
    parser.add_argument("--new", type=Path, help="a file of chats that is shown three more times")
    parser.add_argument(
        "--share", type=float, default=1, help="how much of the other data is shown"
    )
    parser.add_argument("--resume", action="store_true", help="go on from the shipped network")
    options = parser.parse_args()
    threads = examples.threads(options.data)
    new = (
        [[one for one in thread if one.role == "user"] for thread in threads_in(options.new)]
        if options.new
        else []
    )
    for name in options.models:
        torch.manual_seed(0)
        fitted = [one for one in threads if not examples.is_for_tuning(one)]
        fitted = random.Random(0).sample(fitted, int(options.share * len(fitted))) + 3 * [
            one for one in new if not examples.is_for_tuning(one)
        ]
        fitted += list(examples.taught(fitted, options.data)) if name == "words" else []
        texts = (one.text for thread in fitted for one in thread)
        model = Model(Words(texts) if name == "words" else MiniLM())
        file = Path(reader.__file__).with_name(f"{name}.npz")
        if options.resume and name == "network":
            _resume(model, file)
        model.backbone.rate = options.rate or model.backbone.rate
        _fit(model, fitted, options.epochs or model.backbone.epochs)
        _calibrate(model, list(filter(examples.is_for_tuning, threads)))
        arrays = model.backbone.arrays()
        for head, layer in model.heads.items():
            arrays[f"{head}_head"] = layer.weight.detach().half().numpy().T
            arrays[f"{head}_bias"] = layer.bias.detach().numpy()
        np.savez_compressed(file, **arrays)


if __name__ == "__main__":
    main()
