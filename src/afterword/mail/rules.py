"""Gives the owner's rules that are in force: a part of the instructions, and those with an end."""

from datetime import datetime, timedelta

from afterword import Fact, Scope

# In a fact's metadata, this names what the fact is a rule for. No draft quotes such a fact.
RULE_FOR = "rule_for"


def _dated(scope: Scope, purpose: str) -> list[Fact]:
    return [one for one in scope.facts(metadata={RULE_FOR: purpose}) if one.valid_until]


def dated(scope: Scope, *purposes: str) -> list[str]:
    return [
        f"Said on {one.at:%a %Y-%m-%d}, for the days up to "
        f"{(one.valid_until or one.at) - timedelta(seconds=1):%a %Y-%m-%d}: {one.text}"
        for purpose in purposes
        for one in _dated(scope, purpose)
    ]


def last_stated(scope: Scope, part: str) -> datetime | None:
    """Return when the owner last changed a part's rules, or None if they never have."""
    changes = [one.at for one in scope.instructions(part).history() if one.by != "mail"]
    changes += [one.at for purpose in (part, "replies") for one in _dated(scope, purpose)]
    return max(changes, default=None)
