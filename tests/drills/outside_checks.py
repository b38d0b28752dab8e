"""Two checks outside Muster: a controller that writes to Workloads, and a service that calls back.

Both remember what they approved, so that a release can be held against their word and not Muster's.
"""

import copy
import http.client
import queue
import threading
from contextlib import suppress

from tests.e2e.checks.services import call_back
from tests.harness.api import ApiError, is_true

READY, RETRY = {"state": "Ready"}, {"state": "Retry", "requeueAfterSeconds": 0}


class Controller:
    def __init__(self, cluster, progress, check):
        self.approved, self.down = set(), False
        self._cluster, self._progress, self._check = cluster, progress, check
        self._answered = set()

    def pending(self):
        return [
            workload
            for workload in self._progress.all("Workload")
            for entry in workload.get("status", {}).get("admissionChecks", [])
            if (entry["name"], entry["state"]) == (self._check, "Pending")
            and is_true(workload, "QuotaReserved")
        ]

    def answer(self):
        for workload in [] if self.down else copy.deepcopy(self.pending()):
            if (version := workload["metadata"]["resourceVersion"]) not in self._answered:
                self.approved.add((workload["metadata"]["uid"], workload["status"].get("attempt", 1)))
                workload["status"]["admissionChecks"][0]["state"] = "Ready"
                with suppress(ApiError, OSError):
                    self._cluster.replace(workload, "status")
                    self._answered.add(version)


class Service:
    def __init__(self, server):
        self.approved, self.withheld = set(), {}
        """Withheld: Workload UID -> its latest question, which a fault will answer."""
        self.volunteers = queue.SimpleQueue()
        """A list put here gets the next question, and that Workload's questions are then withheld."""
        self._questions = queue.SimpleQueue()
        server.answer = self._asked

    def _asked(self, question):
        self._questions.put(question)
        return 202, ""

    def answer(self):
        """A callback that is lost is not sent again: Muster must ask again."""
        asked = [self._questions.get() for _ in range(self._questions.qsize())]
        for uid, question in {one["workload"]["metadata"]["uid"]: one for one in asked}.items():
            if uid in self.withheld:
                self.withheld[uid] = question
            elif not self.volunteers.empty():
                self.withheld[uid] = question
                self.volunteers.get().append(question)
            else:
                self.approved.add((uid, question["attempt"]))
                # Apart, since one that reaches a paused sidecar hangs.
                threading.Thread(target=send, args=(question, READY), daemon=True).start()

    def resume(self, uid):
        self._questions.put(self.withheld.pop(uid))


def send(question, reply):
    """What Muster made of the callback; None if it did not say."""
    with suppress(OSError, http.client.HTTPException, ValueError):
        return call_back(question, reply)[1]
