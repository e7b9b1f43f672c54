import threading

import pytest

from tt_policy_nodes.device.scheduler import Scheduler
from tt_policy_nodes.errors import DeviceError


@pytest.fixture
def scheduler():
    scheduler = Scheduler()
    yield scheduler
    assert scheduler.stop(lambda: None, 10)


def job(log, name, stages, during_first=lambda: None):
    for stage in range(stages):
        if stage:
            yield
        else:
            during_first()
        log.append(f"{name}{stage}")
    return name


def test_a_plan_overtakes_at_the_next_border_and_a_chunk_gets_a_stage_between_plans(scheduler):
    log, plans = [], []

    def flood():
        plans.extend(scheduler.submit(job(log, name, 2), urgent=True) for name in "abc")

    assert scheduler.submit(job(log, "chunk", 5, flood), urgent=False).result(10) == "chunk"
    assert " ".join(log) == "chunk0 a0 a1 chunk1 b0 b1 chunk2 c0 c1 chunk3 chunk4"
    assert [plan.result(10) for plan in plans] == list("abc")


def test_jobs_of_one_kind_never_interleave_and_all_run_on_one_thread(scheduler):
    log, threads, go = [], set(), threading.Event()

    def first_stage():
        threads.add(threading.current_thread())
        go.wait(10)

    futures = [scheduler.submit(job(log, name, 2, first_stage), urgent=False) for name in "xy"]
    go.set()
    threads.add(scheduler.exclusive(threading.current_thread))
    assert all(future.done() for future in futures) and log == ["x0", "x1", "y0", "y1"]
    assert len(threads) == 1 and threading.current_thread() not in threads


def test_a_failure_reaches_its_caller_alone(scheduler):
    with pytest.raises(ZeroDivisionError):
        scheduler.exclusive(lambda: 1 / 0)
    assert scheduler.exclusive(lambda: 7) == 7


def test_stopping_ends_the_stage_in_flight_and_fails_the_rest(scheduler):
    log, began, go = [], threading.Event(), threading.Event()
    running = scheduler.submit(job(log, "chunk", 3, lambda: (began.set(), go.wait(10))), urgent=False)
    began.wait(10)
    assert not scheduler.stop(lambda: log.append("closed"), timeout=0)
    go.set()
    assert scheduler.stop(lambda: log.append("twice"), timeout=10)
    assert log == ["chunk0", "closed"]
    with pytest.raises(DeviceError, match="closed"):
        running.result(0)
    with pytest.raises(DeviceError, match="closed"):
        scheduler.exclusive(lambda: None)
