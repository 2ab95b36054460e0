import threading
from datetime import UTC, datetime, timedelta

import pytest
from helpers import ROOT, eventually, finish, noting, start_python, texts

from afterword import AfterwordWarning, InvalidInputError, NotFoundError
from afterword.jobs import queue, worker
from afterword.storage.tables import jobs
from afterword.testing import ScriptedModel

WORKER = f"""
    import os, time
    sys.path.insert(0, {str(ROOT / "tests")!r})
    from helpers import noting
    from afterword.testing import ScriptedModel

    def opened(before_extracting, **options):
        def reply(messages):
            if "Known facts:" not in messages[-1].text:
                before_extracting()
            return noting().script(messages)
        options["summary_model"] = False
        return Memory(sys.argv[1], encoder=FakeEncoder(), model=ScriptedModel(reply), **options)
"""

FAR_AHEAD = datetime(9000, 1, 1, tzinfo=UTC)


def actions(scope):
    return [version.action for fact in scope.facts() for version in scope.history(fact)]


def test_a_job_commits_with_its_messages_and_work_runs_it(with_model):
    memory = with_model(noting())
    al = memory.scope("al")
    with pytest.raises(InvalidInputError):
        al.thread("t").add(["I like tea", 5])
    assert al.jobs() == []
    al.thread("t").add("I like tea")
    al.thread("t").add("I like jazz")
    assert [(job.kind, job.scope, job.thread, job.status) for job in al.jobs()] == [
        ("learn", ("al",), "t", "pending")
    ]
    assert (memory.work(), memory.work(), al.jobs()) == (1, 0, [])
    assert texts(al.facts()) == ["I like tea", "I like jazz"]


def test_each_message_puts_the_job_off_until_the_longest_wait(with_model):
    def due_times(**options):
        scope, times = with_model(noting(), **options).scope(str(options)), []
        for _ in range(2):
            scope.thread("t").add("hello")
            times += [job.run_at - job.created_at for job in scope.jobs()]
        return times

    first, second = due_times(learn_after=30)
    assert timedelta(seconds=30) == first < second
    assert due_times(learn_after=30, learn_within=10) == [timedelta(seconds=10)] * 2
    assert due_times(learn_after=None) == []


def test_the_worker_in_the_process_runs_only_what_is_due(with_model, monkeypatch):
    monkeypatch.setattr(worker, "POLL_SECONDS", 0.02)
    later = with_model(noting(), learn_after=500).scope("later")
    later.thread("t").add("I like jazz")
    al = with_model(noting(), learn_after=0, worker=True).scope("al")
    al.thread("t").add("I like tea")
    eventually(lambda: al.facts() and not al.jobs())
    assert (later.facts(), len(later.jobs())) == ([], 1)


def test_a_rejecting_model_backs_off_fails_visibly_and_can_be_retried(with_model):
    memory = with_model(ScriptedModel(lambda _: PermissionError("key revoked")))
    al = memory.scope("al")
    al.thread("t").add("I like tea")
    waits = []
    for _ in range(queue.MAX_ATTEMPTS):
        with pytest.warns(AfterwordWarning, match="key revoked"):
            assert memory.work() == 0
        waits.append(al.jobs()[0].run_at - datetime.now(UTC))
    assert waits == sorted(waits) and waits[-1] > timedelta(hours=1)
    (job,) = al.jobs()
    assert (job.status, al.stats().failed_jobs) == ("failed", 1) and "key revoked" in job.error
    mended = with_model(noting())
    assert mended.work() == 0
    with pytest.raises(NotFoundError):
        memory.scope("bo").retry_jobs(job.id)
    assert (al.retry_jobs(), mended.work()) == (1, 1)
    assert texts(al.facts()) == ["I like tea"]


def test_a_message_that_arrives_during_a_job_is_not_missed(with_model):
    memory = with_model(noting())
    al = memory.scope("al")
    al.thread("t").add("I like tea")
    with memory._core.database.transaction(write=False) as connection:
        lease = queue.claim(memory._core.database, jobs.due(connection, FAR_AHEAD, 9, ["learn"])[0])
    assert (al.jobs()[0].status, memory.work()) == ("running", 0)
    al.thread("t").add("I like jazz")
    lease.finish()
    assert (memory.work(), len(al.facts())) == (1, 2)


def test_a_worker_that_lost_its_lease_has_no_effect(with_model, monkeypatch):
    def overtaken(messages):
        monkeypatch.setattr(queue, "is_held", lambda job: False)
        with pytest.warns(AfterwordWarning):
            with_model(ScriptedModel([RuntimeError()])).work()
        return noting().script(messages)

    memory = with_model(ScriptedModel(overtaken))
    memory.scope("al").thread("t").add("I like tea")
    assert (memory.work(), memory.scope("al").facts()) == (0, [])


def test_a_lease_is_renewed_while_a_slow_model_runs_and_lapses_otherwise(with_model, monkeypatch):
    def slow(messages):
        with memory._core.database.transaction(write=False) as connection:
            (before,) = jobs.due(connection, FAR_AHEAD, 9, ["learn"])

        def renewed():
            with memory._core.database.transaction(write=False) as connection:
                return (
                    jobs.due(connection, FAR_AHEAD, 9, ["learn"])[0].leased_until
                    > before.leased_until
                )

        eventually(renewed)
        eventually(lambda: not queue.is_held(before))
        return noting().script(messages)

    monkeypatch.setattr(queue, "LEASE", timedelta(seconds=0.2))
    memory = with_model(ScriptedModel(slow))
    memory.scope("al").thread("t").add("I like tea")
    assert memory.work() == 1


@pytest.mark.slow
def test_exit_is_not_blocked_by_a_hanging_model_and_the_job_is_done_after_a_restart(
    with_model, location
):
    code = """
    import threading
    asked = threading.Event()
    memory = opened(lambda: (asked.set(), time.sleep(900)), learn_after=0)
    memory.scope("al").thread("t").add("I like tea")
    assert asked.wait(60)
    """
    finish(start_python(WORKER + code, location))
    memory = with_model(noting())
    assert [(job.status, job.attempts) for job in memory.scope().jobs()] == [("pending", 0)]
    assert (memory.work(), texts(memory.scope("al").facts())) == (1, ["I like tea"])


@pytest.mark.parametrize("moment", ["in the second call", "after the effects"])
@pytest.mark.slow
def test_a_worker_killed_mid_job_has_its_effect_once(with_model, location, moment):
    memory = with_model(noting())
    al = memory.scope("al")
    al.thread("t").add([f"I own item{number}" for number in range(30)])
    code = """
    from afterword.jobs.queue import Lease
    calls = []
    def die(*_):
        os.kill(os.getpid(), 9)
    def count():
        calls.append(1)
        if len(calls) == 2 and "call" in sys.argv[2]:
            die()
    Lease.finish = die
    opened(count, worker=False).work()
    """
    process = start_python(WORKER + code, location, moment)
    process.communicate()
    assert process.returncode == -9
    assert len(al.facts()) == (20 if "call" in moment else 30)
    assert (memory.work(), al.jobs(), actions(al)) == (1, [], ["add"] * 30)


@pytest.mark.slow
def test_four_racing_workers_do_each_job_once(with_model, location):
    memory = with_model(noting())
    scopes = [memory.scope(str(number)) for number in range(4)]
    for scope in scopes:
        for number in range(8):
            scope.thread(str(number)).add(f"I own item{number}")
    code = """
    extractions = []
    memory = opened(lambda: extractions.append(time.sleep(0.05)), worker=False)
    print(flush=True)
    sys.stdin.readline()
    print(memory.work(), len(extractions))
    """
    processes = [start_python(WORKER + code, location, stdin=-1) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    done, extractions = zip(*(map(int, finish(one).split()) for one in processes), strict=True)
    assert sum(done) == sum(extractions) == 32 and max(done) < 32
    assert [actions(scope) for scope in scopes] == [["add"] * 8] * 4


def test_the_hot_path_and_a_job_at_once_learn_a_message_once(with_model):
    both = threading.Barrier(2, timeout=30)
    memory = with_model(ScriptedModel(lambda messages: (both.wait(), noting().script(messages))[1]))
    al = memory.scope("al")
    al.thread("t").add("I like tea")
    other = threading.Thread(target=memory.work)
    other.start()
    al.thread("t").learn()
    other.join()
    assert actions(al) == ["add"]
