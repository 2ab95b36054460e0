"""Predicting an Enron message's genre after 300 episodes, as means over five shuffles."""

import email
import email.policy
import json
import random
import tarfile
from pathlib import Path, PurePosixPath
from statistics import mean

from afterword import Memory
from benchmarks import corpus, datasets

SHUFFLES, EPISODES, TESTED = 5, 300, 500


def messages(data: Path) -> list[tuple[bytes, int]]:
    with tarfile.open(data / "mail" / "enron_berkeley.tar.xz") as archive:
        files = {
            PurePosixPath(one.name).name: archive.extractfile(one).read()
            for one in archive
            if one.isfile()
        }
    labels = map(json.loads, files["labels.jsonl"].splitlines())
    return [(files[PurePosixPath(one["file"]).name], one["genre"]) for one in labels]


def labelled(data: Path) -> list[tuple[str, int]]:
    cases = []
    for raw, genre in messages(data):
        message = email.message_from_bytes(raw, policy=email.policy.compat32)
        body = message.get_payload(decode=True).decode(errors="replace")
        cases.append((f"{message['From']}\n{message['Subject']}\n{body[:1500]}", genre))
    return cases


def main() -> None:
    parser = datasets.arguments(__doc__)
    parser.add_argument(
        "--tuning", action="store_true", help="test on the middle, which is not reported"
    )
    options = parser.parse_args()
    cases, results = labelled(options.data), []
    with Memory(options.db, encoder=corpus.StoringEncoder()) as memory:
        for seed in range(SHUFFLES):
            shuffled = random.Random(seed).sample(cases, len(cases))
            genres = memory.scope("enron", str(seed)).episodes("genre")
            for text, genre in shuffled[len(genres.all()) : EPISODES]:
                genres.add(text, genre)
            tests = shuffled[EPISODES:-TESTED] if options.tuning else shuffled[-TESTED:]
            guesses = [(genres.predict(text), genre) for text, genre in tests]
            sure = [guess.output == genre for guess, genre in guesses if guess.sure]
            right = mean(guess.output == genre for guess, genre in guesses)
            confidence = mean(guess.confidence for guess, _ in guesses)
            results.append((right, len(sure) / len(tests), mean(sure) if sure else 0, confidence))
            print(f"shuffle {seed}: {[round(100 * one, 1) for one in results[-1]]}", flush=True)
    means = (100 * mean(column) for column in zip(*results, strict=True))
    print("right {:.1f}%, sure {:.1f}%, right when sure {:.1f}%, confidence {:.1f}%".format(*means))


if __name__ == "__main__":
    main()
