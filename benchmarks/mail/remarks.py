"""What becomes of 240 things that an owner might say to the email assistant."""

from collections import Counter
from pathlib import Path

from afterword.mail import remarks


def main() -> None:
    lines = Path(__file__).with_name("unread_remarks.tsv").read_text("utf-8").splitlines()
    pairs = Counter()
    for kind, text in (one.split("\t") for one in lines):
        found = remarks.chances(text)
        pairs[kind, max(found, key=found.get)] += 1
        pairs[kind, "shared"] += remarks.is_public(text)
    print(f"{sum(pairs[one, one] for one in remarks.KINDS)} of {len(lines)} get their kind")
    wrongly = sum(pairs[one, "shared"] for one in remarks.KINDS if one != "public")
    print(f"{pairs['public', 'shared']} public facts are made general, and {wrongly} other remarks")


if __name__ == "__main__":
    main()
