"""Copies positions and estimated starts into waiting Workloads, within a budget of writes."""

from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import Job
from kube.api.meta import Time
from kube.api.workload import Waiting

_JOBS_PER_SECOND = 500
"""A round looks at every waiting job, so rounds come less often as the queues grow."""
_SHORTEST_INTERVAL = 1.0


class Outlooks:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._allowed_at = 0.0
        self._someone_waits = False

    def note_wait(self) -> None:
        self._someone_waits = self._books.lineup_changed = True

    def next_wake(self) -> float | None:
        books = self._books
        stale = books.lineup_changed and self._someone_waits and books.rules.estimate_writes_per_second
        return self._allowed_at if stale else None

    def refresh(self, now: float) -> None:
        due = self.next_wake()
        if due is None or due > now:
            return
        books = self._books
        outlooks = books.scheduler.outlooks(now)
        interval = max(_SHORTEST_INTERVAL, len(outlooks) / _JOBS_PER_SECOND)
        budget = max(1, int(books.rules.estimate_writes_per_second * interval))
        self._allowed_at, self._someone_waits, books.lineup_changed = now + interval, bool(outlooks), False
        for uid, (position, start) in sorted(outlooks.items(), key=lambda item: item[1][0]):
            job = books.jobs[uid]
            if not job.eligible or not _is_news(job, position, start, now):
                continue
            if job.revision == job.stored_revision:  # otherwise it rides on a write that is due anyway
                if not budget:
                    books.lineup_changed = True
                    continue
                budget -= 1
            closest = job.status.waiting.closest_domains if job.status.waiting else []
            job.status.waiting = Waiting(position, None if start is None else Time(start), closest)
            books.inform(job)


def _is_news(job: Job, position: int, start: float | None, now: float) -> bool:
    """Far back in the queue, and far in the future, only a change of a tenth is worth a write."""
    shown = job.status.waiting
    if shown is None or shown.position is None or abs(shown.position - position) > position // 10:
        return True
    if start is None or shown.estimated_start is None:
        return start is not None or shown.estimated_start is not None
    return abs(start - shown.estimated_start) > max(60.0, (start - now) / 10)
