"""Floors on what two invented lives are served, with the real encoder."""

import pytest
from helpers import ROOT

from afterword import Memory
from benchmarks.kinds import profile_data
from benchmarks.prompts import lives

# For a life and a budget: how many requests get all that they need, and how many get nothing wrong.
FLOORS = {
    ("first", None): (30, 30),
    ("first", 400): (26, 26),
    ("changing", None): (28, 28),
    ("changing", 400): (26, 26),
}


@pytest.fixture(scope="module")
def people():
    with Memory(":memory:") as memory:
        read = {name: lives.read(ROOT / "tests" / "lives" / f"{name}.json") for name, _ in FLOORS}
        for name, life in read.items():
            profile_data.fill(memory.scope(name), lives.threads_of(life))
        yield {name: (memory.scope(name), life) for name, life in read.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "budget"), FLOORS)
def test_a_life_is_served_no_worse_than_before(people, name, budget):
    scope, life = people[name]
    faults = [
        lives.faults(life, one, lives.added(scope, one["turns"], budget=budget))
        for one in life["requests"]
    ]
    served = sum(not any(one.startswith("lacks") for one in found) for found in faults)
    least_served, least_right = FLOORS[name, budget]
    assert served >= least_served and faults.count([]) >= least_right, faults
