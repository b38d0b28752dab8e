"""The policy's one entrance. Events go in with the time; effects come out of `drain`.

The sidecar, the simulator and the tests all drive this class, and differ only in how they carry effects out.
"""

from collections import defaultdict
from collections.abc import Collection, Generator, Mapping

from msgspec.structs import replace

from admission.policy.config import Config
from admission.policy.effects import Ask, Draft, Effect, Run
from admission.policy.entry import Entry
from admission.policy.facts import CheckResult, RunFacts
from admission.policy.lifecycle import (
    checks,
    claims,
    holds,
    retries,
    sizing,
    starting,
    stopping,
    storage,
    waiting,
)
from admission.policy.lifecycle.books import Books
from admission.policy.lifecycle.job import Job, Phase
from admission.policy.lifecycle.outlooks import Outlooks
from admission.policy.lifecycle.quarantine import Suspects
from admission.policy.lifecycle.review import review
from admission.policy.rules import LifecycleRules
from admission.policy.scheduling.rules import SchedulingRules
from admission.policy.scheduling.scheduler import Scheduler
from admission.policy.verdicts import Evict, Grant, Grow, Reject, SetClaim, SetLoan, Verdict, Wait
from kube.api.meta import Time
from kube.api.reservation import Reservation
from kube.api.workload import Workload
from placement.protocol import Answer, Forecast, GangRef, Probe, Release, Reserve, Resize, Secure

CycleQuestion = Reserve | Probe | Forecast | Resize


class Engine:
    def __init__(
        self,
        lifecycle: LifecycleRules | None = None,
        scheduling: SchedulingRules | None = None,
        epoch: int = 0,
    ) -> None:
        self.scheduler = Scheduler(scheduling or SchedulingRules())
        self._books = Books(lifecycle or LifecycleRules(), self.scheduler, epoch)
        self._jobs = self._books.jobs
        self._by_queue: defaultdict[str, dict[str, Job]] = defaultdict(dict)
        self._suspects = Suspects(self._books)
        self._outlooks = Outlooks(self._books)
        self._loaded: dict[tuple[str, int], Reservation] | None = {}
        """Reservations seen before `restored`, until which nothing is judged."""

    @property
    def entries(self) -> Mapping[str, Entry]:
        return self._jobs

    @property
    def config(self) -> Config:
        return self._books.config

    def configure(self, config: Config, now: float) -> None:
        books = self._books
        before, books.config = books.config, config
        books.quota_changes += 1
        self.scheduler.configure(config, now)
        self._suspects.reconcile(before.quarantined, now)
        if config.priority_classes != before.priority_classes:
            for job in self._jobs.values():
                priority = storage.priority_of(books, job.workload.spec)
                if priority != job.priority:
                    job.priority = priority
                    books.stir(job)
        if config.blackouts != before.blackouts:
            for job in books.charged.values():
                stopping.find_drain(books, job)
                books.stir(job)
        for key, jobs in self._by_queue.items():
            if _rules_for(config, key) != _rules_for(before, key):
                books.stirred.update(jobs)
        self._settle(now)

    def observe(self, workload: Workload, now: float) -> None:
        """A Workload as the API stores it: new, edited, answered by a check, or the echo of a write."""
        job = self._jobs.get(workload.metadata.uid)
        if job is None:
            job = self._jobs[workload.metadata.uid] = storage.adopt(self._books, workload, now)
            self._by_queue[job.queue_key][job.uid] = job
            if self._loaded is None and job.charge:
                job.holds |= holds.expected(self._books, job)
        elif storage.is_stale(job, workload):
            return
        else:
            storage.void_foreign_write(self._books, job, workload)
        self._absorb(job, workload, now)

    def forget(self, uid: str, now: float) -> None:
        """The Workload and its pods are gone."""
        books, job = self._books, self._jobs.get(uid)
        if job is None:
            return
        claims.end(books, job, now)
        for attempt in sorted(job.holds):
            books.release(job, attempt)
        if claimant := self._jobs.get(job.condemned_by):
            books.stir(claimant)
        self._unindex(job)
        books.lineup_changed |= job.eligible
        del self._jobs[uid]
        books.charged.pop(uid, None)
        books.stirred.pop(uid, None)
        books.timers.set(uid, None)
        self.scheduler.untrack(uid, now)
        self._settle(now)

    def report_run(self, uid: str, facts: RunFacts, now: float) -> None:
        job = self._jobs.get(uid)
        if job is None or (job.reported and facts == job.facts):
            return
        if job.wish and facts.running_attempt not in (None, job.wish.attempt, job.facts.running_attempt):
            self.scheduler.note_incident("DuplicateExecution", now)
        job.facts = facts
        if not job.reported and self._loaded is None:
            storage.resume(self._books, job)
        job.reported = True
        self._suspects.report_job(job, now)
        self._books.stir(job)
        self._settle(now)

    def report_check(self, uid: str, result: CheckResult, now: float) -> bool:
        """False if the result was a duplicate or came too late."""
        job = self._jobs.get(uid)
        accepted = job is not None and checks.accept(self._books, job, result, now)
        self._settle(now)
        return accepted

    def report_reservation(self, uid: str, attempt: int, reservation: Reservation | None, now: float) -> None:
        """None means that it was deleted."""
        if self._loaded is not None:
            self._loaded.pop((uid, attempt), None)
            if reservation:
                self._loaded[uid, attempt] = reservation
            return
        self._hear_reservation(uid, attempt, reservation, now)
        self._settle(now)

    def report_node(self, name: str, true_conditions: Collection[str], now: float) -> None:
        self._suspects.report_conditions(name, true_conditions, now)

    def restored(self, now: float) -> None:
        """Everything stored has been reported, so whatever is missing now is really missing."""
        if self._loaded is None:
            return
        loaded, self._loaded = self._loaded, None
        retries.restore_budgets(self._books)
        for job in self._jobs.values():
            job.holds |= holds.expected(self._books, job)
            if job.reported:
                storage.resume(self._books, job)
        recorded = {(uid, attempt) for uid, job in self._jobs.items() for attempt in job.holds}
        for uid, attempt in sorted(recorded - loaded.keys()):
            holds.missing(self._books, self._jobs[uid], attempt, now)
        for (uid, attempt), reservation in loaded.items():
            self._hear_reservation(uid, attempt, reservation, now)
        self._settle(now)

    def cluster_changed(self, now: float) -> None:
        self.scheduler.cluster_changed(now)

    def cycle(self, now: float) -> Generator[CycleQuestion, Answer, None]:
        """Timers, then one scheduling pass. While it is suspended, only `drain` and `draft` may be called."""
        self.restored(now)
        for uid in self._books.timers.pop_due(now):
            self._books.stir(self._jobs[uid])
        self._settle(now)
        steps, answer = self.scheduler.cycle(now), None
        while True:
            try:
                step = steps.send(answer)
            except StopIteration:
                break
            if isinstance(step, Reserve | Probe | Forecast | Resize):
                answer = yield step
            else:
                answer = None
                self._apply(step, now)
        self._outlooks.refresh(now)

    def next_wake(self) -> float | None:
        moments = (self._books.timers.first(), self.scheduler.next_wake(), self._outlooks.next_wake())
        return min((moment for moment in moments if moment is not None), default=None)

    def drain(self) -> list[Effect]:
        return self._books.drain()

    def answered(self, question: Secure | Resize | Release, answer: Answer, now: float) -> None:
        if job := self._jobs.get(question.ref.uid):
            holds.answered(self._books, job, question, answer, now)
            self._books.stir(job)
        self._settle(now)
        if isinstance(question, Release):
            self.scheduler.nodes_freed(now)

    def draft(self, uid: str) -> Draft | None:
        """None while there is nothing that may be written; another Store follows."""
        job = self._jobs.get(uid)
        return None if job is None or job.phase is Phase.SECURING else storage.draft(self._books, job)

    def stored(self, uid: str, revision: int, workload: Workload, now: float) -> None:
        if job := self._jobs.get(uid):
            job.stored_revision = max(job.stored_revision, revision)
            self._absorb(job, job.workload if storage.is_stale(job, workload) else workload, now)

    def wish(self, uid: str) -> Run | None:
        job = self._jobs.get(uid)
        return job.wish if job else None

    def _absorb(self, job: Job, workload: Workload, now: float) -> None:
        moved = workload.spec.queue_name != job.workload.spec.queue_name
        if moved:
            self._unindex(job)
        if workload is not job.workload:
            storage.absorb(self._books, job, workload, now)
        if moved:
            self._by_queue[job.queue_key][job.uid] = job
        self._books.stir(job)
        self._settle(now)

    def _unindex(self, job: Job) -> None:
        del self._by_queue[job.queue_key][job.uid]
        if not self._by_queue[job.queue_key]:
            del self._by_queue[job.queue_key]

    def _hear_reservation(self, uid: str, attempt: int, reservation: Reservation | None, now: float) -> None:
        if job := self._jobs.get(uid):
            holds.reported(self._books, job, attempt, reservation, now)
            self._books.stir(job)
        elif reservation:
            ref = GangRef(uid, attempt, reservation.metadata.namespace, reservation.spec.gang_name)
            self._books.effects.append(Ask(Release(ref)))

    def _apply(self, verdict: Verdict, now: float) -> None:
        books = self._books
        match verdict:
            case Grant():
                starting.grant(books, self._jobs[verdict.uid], verdict, now)
            case Wait() | Reject():
                waiting.hear_verdict(books, self._jobs[verdict.uid], verdict, now)
                self._outlooks.note_wait()
            case Evict():
                claims.evict(books, verdict, now)
            case SetClaim():
                claims.set_claim(books, self._jobs[verdict.uid], verdict, now)
            case Grow():
                sizing.grow(books, self._jobs[verdict.uid], verdict, now)
            case SetLoan():
                self._set_loan(self._jobs[verdict.uid], verdict, now)
        self._settle(now)

    def _set_loan(self, job: Job, verdict: SetLoan, now: float) -> None:
        if admission := job.status.admission:
            until = None if verdict.expires_at is None else Time(verdict.expires_at)
            reason = "Ended" if until is None else "Renewed" if admission.loan_expires_at else "Started"
            job.status.admission = replace(admission, loan_expires_at=until)
            self._books.decide(job, now, "Loan", reason, verdict.message, inputs=verdict.inputs)
            self._books.inform(job)
            self._books.stir(job)

    def _settle(self, now: float) -> None:
        stirred = self._books.stirred
        while stirred and self._loaded is None:
            review(self._books, stirred.pop(next(iter(stirred))), now)


def _rules_for(config: Config, queue_key: str) -> object:
    """The parts of the configuration that the lifecycle of a LocalQueue's jobs depends on."""
    local = config.local_queues.get(queue_key)
    queue = local and config.cluster_queues.get(local.spec.cluster_queue)
    if not local or not queue:
        return local and local.spec
    named = (config.checks.get(rule.name) for rule in queue.spec.admission_checks_strategy.admission_checks)
    return local.spec, queue.spec, [check and check.spec for check in named]
