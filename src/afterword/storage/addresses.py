"""How memories and their passages are numbered within a scope.

Every memory has a number, its serial. A message's is its thread's number followed by its place in
the thread, and other kinds count down from -1. A passage's address is its serial followed by its
place in the text. So a thread is one range of keys, and neighbours are found by arithmetic.
No other module knows this layout. The functions that take `Numbers` also take a NumPy array.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from afterword.records import Role

Numbers = TypeVar("Numbers", int, NDArray[np.int64])
# The first and last of a run of serials, or of addresses.
Stretch = tuple[int, int]

_PLACE_BITS = 23
_PART_BITS = 16
MAX_MESSAGES_IN_THREAD = 2**_PLACE_BITS - 16  # the gap keeps threads from being neighbours
MAX_THREADS = 2 ** (63 - _PLACE_BITS - _PART_BITS) - 2

# For the statements that PostgreSQL's finder writes by hand.
SQL_SERIAL, SQL_IS_NO_MESSAGE = f"address >> {_PART_BITS}", "address < 0"

# These numbers are stored, so they never change.
KIND_CODES: dict[str, int] = {"message": 0, "fact": 1, "episode": 2, "item": 3}
VOICE_CODES: dict[Role | None, int] = {None: 0, "user": 1, "assistant": 2, "tool": 3, "system": 4}


def message_serial(thread: int, place: int) -> int:
    return thread << _PLACE_BITS | place


def sql_message_serial(thread: Any, place: Any) -> Any:
    """Return `message_serial` as an expression over two columns."""
    return thread * (1 << _PLACE_BITS) + place


def thread_serials(thread: int) -> Stretch:
    """Return the first and last serial that a thread may hold."""
    return message_serial(thread, 0), message_serial(thread + 1, 0) - 1


def address_range(first_serial: int, last_serial: int) -> Stretch:
    return first_serial << _PART_BITS, ((last_serial + 1) << _PART_BITS) - 1


def all_messages() -> Stretch:
    return 0, 2**62


def thread_of(serial: Numbers) -> Numbers:
    """Return the number of a message's thread."""
    return serial >> _PLACE_BITS


def place_of(serial: int) -> int:
    """Return a message's place in its thread, counted from 1."""
    return serial % (1 << _PLACE_BITS)


def neighbour(serial: int, step: int) -> int:
    """Return the serial that the message `step` places later has, if there is such a message."""
    return serial + step


def is_message(number: Any) -> Any:
    """Whether a serial or an address is a message's, and not that of another kind."""
    return number > 0


def arrival(serial: int) -> int:
    """Return a number that rises with each fact, episode or item that a scope gets."""
    return -serial


def nth_arrival(number: int) -> int:
    """Return the serial whose `arrival` is this number."""
    return -number


def distance(serial: int) -> int:
    """Return how far a serial is from zero, which puts memories of all kinds in one order."""
    return abs(serial)


def at_distances(nearest: int, farthest: int | None) -> tuple[Stretch, Stretch]:
    """Return the serials within these distances: the messages', and then the other memories'.

    If `farthest` is None, there is no upper limit.
    """
    farthest = farthest or thread_serials(MAX_THREADS)[1]
    return (nearest, farthest), (-farthest, -nearest)


def address_of(serial: int, part: int = 0) -> int:
    """Return the address of a memory's passage; by default its opening one."""
    return serial << _PART_BITS | part


def serial_of(address: Numbers) -> Numbers:
    """Return the serial of the memory that a passage belongs to."""
    return address >> _PART_BITS


def part_step(address: Any, step: Any) -> Any:
    """Return the address of the passage `step` places later in the same text."""
    return address + step


def message_step(address: Any, step: Any) -> Any:
    """Return the address of the opening passage of the message `step` places later.

    An address that is not a message's is returned as it is.
    """
    return np.where(is_message(address), (serial_of(address) + step) << _PART_BITS, address)


def is_within(number: int, stretches: Iterable[Sequence[int]]) -> bool:
    return any(first <= number <= last for first, last in stretches)


def runs(numbers: Iterable[int]) -> list[list[int]]:
    """Return the first and last of each run of numbers: 1, 2, 3, 7 gives [[1, 3], [7, 7]]."""
    found: list[list[int]] = []
    for number in numbers:
        if found and found[-1][1] == number - 1:
            found[-1][1] = number
        else:
            found.append([number, number])
    return found


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Return the same numbers as stretches in order, of which none overlaps or touches another."""
    found: list[Stretch] = []
    for first, last in sorted(stretches):
        if found and first <= found[-1][1] + 1:
            found[-1] = (found[-1][0], max(last, found[-1][1]))
        else:
            found.append((first, last))
    return found


def without(stretches: Iterable[Stretch], holes: Iterable[Stretch]) -> list[Stretch]:
    """Return the parts of some stretches that lie outside others."""
    kept, taken = edges(tuple(stretches)), edges(tuple(holes))
    points = np.union1d(kept, taken)
    is_left = (kept.searchsorted(points, "right") % 2) > (taken.searchsorted(points, "right") % 2)
    return merged((int(points[at]), int(points[at + 1]) - 1) for at in is_left.nonzero()[0])


@lru_cache(maxsize=16)
def edges(stretches: tuple[Stretch, ...]) -> NDArray[np.int64]:
    """Return where each stretch starts and stops. A number within one has an odd count below it."""
    found = [edge for first, last in merged(stretches) for edge in (first, last + 1)]
    return np.array(found, np.int64)


def outside(numbers: NDArray[np.int64], stretches: Sequence[Stretch]) -> NDArray[np.bool_]:
    """Tell for each number whether it lies in none of the stretches, however many there are."""
    found: NDArray[np.bool_] = edges(tuple(stretches)).searchsorted(numbers, "right") & 1 == 0
    return found
