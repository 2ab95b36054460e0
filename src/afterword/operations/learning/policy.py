"""What a scope wants learned. It is stored and inherited, since workers need it."""

import json
from collections.abc import Iterable
from typing import Any, get_args

from afterword.base import paths, validation
from afterword.errors import InvalidInputError
from afterword.operations.learning import profile_fields
from afterword.records import Learning, Role
from afterword.storage.transaction import Transaction

SETTINGS = ("focus", "review", "roles", "trust", "profile", "share_lessons")
_MAX_FOCUS_CHARACTERS = 2_000


def stored(
    focus: object = None,
    review: object = None,
    roles: object = None,
    trust: object = None,
    profile: object = None,
    share_lessons: object = None,
) -> str | None:
    """Check the settings, and return them as JSON. Those left as None are inherited."""
    chosen: dict[str, Any] = {}
    if focus is not None:
        text = validation.text(focus, "`focus`")
        chosen["focus"] = validation.within_limit(text, _MAX_FOCUS_CHARACTERS, "`focus`")
    if review is not None:
        chosen["review"] = bool(review)
    for name, value in (("trust", trust), ("share_lessons", share_lessons)):
        if not isinstance(value, bool | None):
            raise InvalidInputError(
                f"`{name}` must be True or False, not {validation.shown(value)}."
            )
        chosen |= {} if value is None else {name: value}
    if profile is not None:
        chosen["profile"] = profile is not False and profile_fields.schema_of(profile)
    if roles is not None:
        several = roles if isinstance(roles, Iterable) and not isinstance(roles, str) else [roles]
        chosen["roles"] = list(several)
        for role in chosen["roles"]:
            if role not in get_args(Role):
                raise InvalidInputError(
                    f"Unknown role {validation.shown(role)}. Use {', '.join(get_args(Role))}."
                )
    return json.dumps(chosen) if chosen else None


def effective(transaction: Transaction) -> Learning:
    merged: dict[str, Any] = {"focus": None, "review": False, "roles": ["user"]}
    for source in reversed(transaction.visible()):
        if source.state.learning and paths.contains(source.key.labels, transaction.key.labels):
            merged |= json.loads(source.state.learning)
    return Learning(
        focus=merged["focus"],
        review=merged["review"],
        roles=tuple(merged["roles"]),
        trust=merged.get("trust", False),
        profile=merged.get("profile") or None,
        share_lessons=merged.get("share_lessons", False),
    )
