"""How memories and their passages are numbered within a scope.

Every memory has an item number. A message's is its thread's number followed by its place in
the thread, and other kinds count down from -1. A passage's address is its item followed by its
place in the text. So a thread is one range of keys, and neighbours are found by arithmetic.
"""

from collections.abc import Iterable

from afterword.records import Role

PLACE_BITS = 23
PART_BITS = 16
MAX_MESSAGES_IN_THREAD = 2**PLACE_BITS - 16  # the gap keeps threads from being neighbours
MAX_THREADS = 2 ** (63 - PLACE_BITS - PART_BITS) - 2

# These numbers are stored, so they never change.
KIND_CODES: dict[str, int] = {"message": 0, "fact": 1, "episode": 2, "item": 3}
VOICE_CODES: dict[Role | None, int] = {None: 0, "user": 1, "assistant": 2, "tool": 3, "system": 4}


def message_item(thread: int, place: int) -> int:
    return thread << PLACE_BITS | place


def thread_items(thread: int) -> tuple[int, int]:
    """The first and last item that a thread may hold."""
    return message_item(thread, 0), message_item(thread + 1, 0) - 1


def address_range(first_item: int, last_item: int) -> tuple[int, int]:
    return first_item << PART_BITS, ((last_item + 1) << PART_BITS) - 1


def runs(numbers: Iterable[int]) -> list[list[int]]:
    """The first and last of each stretch of numbers that rise by one."""
    found: list[list[int]] = []
    for number in numbers:
        if found and found[-1][1] == number - 1:
            found[-1][1] = number
        else:
            found.append([number, number])
    return found
