from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from groundglass.engine.scheduler import Budget, Scheduler

BUDGET = Budget(sequences=3, prefill_tokens=10, cache_tokens=30)


@dataclass(eq=False)
class Job:
    prefill_tokens: int
    capacity: int
    steps: int = 1
    cancelled: bool = False


@given(st.lists(st.builds(Job, st.integers(1, 15), st.integers(1, 40), st.integers(1, 4))))
def test_every_job_starts_in_order_and_within_budget(jobs):
    scheduler = Scheduler(BUDGET)
    scheduler.add(jobs)
    started = []
    while batch := scheduler.schedule():
        new = [job for job in batch if job not in started]
        started += new
        assert len(batch) <= BUDGET.sequences
        assert len(new) <= 1 or sum(job.prefill_tokens for job in new) <= BUDGET.prefill_tokens
        assert len(batch) == 1 or sum(job.capacity for job in batch) <= BUDGET.cache_tokens
        for job in batch:
            job.steps -= 1
            if not job.steps:
                scheduler.retire(job)
    assert started == jobs


def test_jobs_join_and_leave_a_running_batch():
    scheduler = Scheduler(BUDGET)
    first, second, third = Job(1, 1), Job(1, 1), Job(1, 1)
    scheduler.add([first])
    assert scheduler.schedule() == [first]
    scheduler.add([second])
    assert scheduler.schedule() == [first, second]
    scheduler.add([third])
    first.cancelled = third.cancelled = True
    assert scheduler.schedule() == [second]


def test_background_jobs_pause_for_others_and_then_resume():
    scheduler = Scheduler(BUDGET)
    audit, later_audit, request = Job(1, 1), Job(1, 1), Job(1, 1)
    scheduler.add([audit, later_audit], background=True)
    assert scheduler.schedule() == [audit]
    scheduler.add([request])
    assert scheduler.schedule() == scheduler.schedule() == [request]
    scheduler.retire(request)
    assert scheduler.schedule() == [audit, later_audit]


def test_background_step_takes_one_new_image_or_several_questions_about_known_ones():
    scheduler = Scheduler(Budget())
    new_images, questions = [Job(95, 1), Job(95, 1)], [Job(30, 1) for _ in range(6)]
    scheduler.add(new_images + questions, background=True)
    assert [len(scheduler.schedule()) for _ in range(4)] == [1, 3, 7, 8]
