"""One look at one gang: everything that follows from the ledger and the time."""

from extender.core import repair, steering
from extender.core.actions import Review
from extender.core.ledger import Ledger
from extender.core.state import Crew
from extender.groups import generations
from extender.groups.tracker import Tracker, publish
from extender.settings import ExtenderSettings


def review_gang(
    ledger: Ledger,
    crew: Crew,
    tracker: Tracker | None,
    hierarchies: generations.Hierarchies,
    settings: ExtenderSettings,
    now: float,
) -> Review:
    """`tracker` is that of the crew's PodGroup, if it names one that exists."""
    review = Review(now)
    if crew.key.group:
        generations.advance(ledger, crew, tracker, hierarchies, settings, review)
    repair.tend(ledger, crew, settings, review)
    steering.steer(ledger, crew, settings, review)
    if tracker:
        publish(tracker, crew, review)
    pending = (member.pod.pending for member in crew.members.values())
    if review.wants_room and any(
        one.constraints.pod_affinity or one.constraints.spread for one in pending if one
    ):
        ledger.attracted.add(crew.key)
    else:
        ledger.attracted.discard(crew.key)
    return review
