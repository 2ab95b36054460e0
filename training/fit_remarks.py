"""Fits the linear model that tells what kind of thing the email assistant's owner has said."""

from collections import Counter
from pathlib import Path

import numpy as np

from afterword.mail import remarks

_STEPS, _RATE, _DECAY, _FOLDS = 400, 1.0, 1.5e-4, 5
# For each remark, the places of its features.
Rows = list[np.ndarray]


def labelled(file: Path) -> list[tuple[str, str]]:
    rows = (line.split("\t") for line in file.read_text("utf-8").splitlines())
    return [(kind, text) for kind, text in rows]


def _scores(rows: Rows, weights: np.ndarray) -> np.ndarray:
    starts = np.cumsum([0, *map(len, rows[:-1])])
    return np.add.reduceat(weights[np.concatenate(rows)], starts)


def _fit(rows: Rows, wanted: np.ndarray, size: int) -> np.ndarray:
    """Fit a softmax regression by gradient descent with momentum."""
    weights, speed = np.zeros((2, size, wanted.shape[1]))
    ids, lengths = np.concatenate(rows), list(map(len, rows))
    for _ in range(_STEPS):
        odds = np.exp(_scores(rows, weights))
        errors = np.repeat(odds / odds.sum(axis=1, keepdims=True) - wanted, lengths, axis=0)
        slope = np.stack([np.bincount(ids, one, size) for one in errors.T], axis=1) / len(rows)
        speed = 0.9 * speed + slope + _DECAY * weights
        weights -= _RATE * speed
    return weights


def main() -> None:
    files = sorted((Path(__file__).parent / "remarks").glob("*.tsv"))
    rows = [row for file in files for row in labelled(file)]
    found = [remarks.features(text) for _, text in rows]
    counts = Counter(one for some in found for one in some)
    names = sorted(name for name, count in counts.items() if count > 1)
    places = {name: place for place, name in enumerate(names)}
    inputs = [np.array(sorted(places[one] for one in some if one in places)) for some in found]
    wanted = np.array([[kind == one for one in remarks.KINDS] for kind, _ in rows], float)
    tested = np.arange(len(rows)) % _FOLDS == 0
    weights = _fit([x for at, x in enumerate(inputs) if at % _FOLDS], wanted[~tested], len(names))
    guessed = _scores(inputs[::_FOLDS], weights).argmax(axis=1)
    print(f"{np.mean(guessed == wanted[tested].argmax(axis=1)):.1%} right on a fifth left out")
    np.savez_compressed(
        Path(remarks.__file__).with_suffix(".npz"),
        features=np.frombuffer("\n".join(names).encode(), np.uint8),
        weights=_fit(inputs, wanted, len(names)).astype(np.float16),
    )


if __name__ == "__main__":
    main()
