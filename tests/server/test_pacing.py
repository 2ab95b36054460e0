"""The server starts searches in turn, but none waits for a slow one to end."""

import asyncio

from afterword.server import lanes


async def search(paced, log, name, until):
    async with paced():
        log.append(f"{name} starts")
        await until()
        log.append(f"{name} ends")


def test_quick_searches_run_one_after_another_though_one_gives_up(monkeypatch):
    monkeypatch.setattr(lanes, "ALONE_SECONDS", 60)

    async def main():
        paced, log, go = lanes.Lanes().paced, [], asyncio.Event()
        tasks = [asyncio.create_task(search(paced, log, name, go.wait)) for name in "abc"]
        await asyncio.sleep(0)
        tasks[1].cancel()
        go.set()
        await asyncio.wait(tasks)
        return log

    assert asyncio.run(main()) == ["a starts", "a ends", "c starts", "c ends"]


def test_a_slow_search_holds_up_nobody():
    async def main():
        paced, log, go = lanes.Lanes().paced, [], asyncio.Event()
        slow = asyncio.create_task(search(paced, log, "slow", go.wait))
        await asyncio.sleep(0)
        await asyncio.wait_for(search(paced, log, "quick", lambda: asyncio.sleep(0)), 30)
        go.set()
        await slow
        return log

    assert asyncio.run(main()) == ["slow starts", "quick starts", "quick ends", "slow ends"]
