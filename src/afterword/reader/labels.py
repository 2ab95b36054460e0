"""What the reader tells apart. The fitted weights follow the order of each list."""

from typing import Literal, get_args

MessageKind = Literal[
    "chat", "impersonal", "task", "past", "me", "last", "first", "several", "course", "mentions",
    "overview", "saved", "forget", "foreign",
]  # fmt: skip
Stance = Literal[
    "said", "own", "order", "decision", "other", "once", "pasted", "played", "supposed", "joking",
    "forget", "foreign",
]  # fmt: skip
Side = Literal[
    "name", "age", "home", "dwelling", "work", "study", "skills", "partner", "children", "pets",
    "people", "allergy", "diet", "medical", "body", "money", "belief", "legal", "transport",
    "devices", "food", "media", "hobby", "travel", "style", "routine",
]  # fmt: skip
Flag = Literal["private", "passing", "change", "retract", "pending", "ends"]
# What a message does beside being of its kind.
Trait = Literal["follows", "agrees", "everything"]

KINDS: tuple[MessageKind, ...] = get_args(MessageKind)
STANCES: tuple[Stance, ...] = get_args(Stance)
SIDES: tuple[Side, ...] = get_args(Side)
FLAGS: tuple[Flag, ...] = get_args(Flag)
TRAITS: tuple[Trait, ...] = get_args(Trait)

# A fact, and an assistant's answer, are read as if a thread had opened with these words.
NOTE, ANSWER = "[a note from memory]", "[the assistant answers]"
