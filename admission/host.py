"""What the sidecar offers to the controllers that run inside it while it leads."""

from collections.abc import Callable, Mapping
from typing import Protocol

from admission.policy.config import Blackout, Config
from admission.policy.entry import Entry
from admission.policy.facts import CheckResult
from kube.client import Client
from kube.discovery import Discovery
from kube.events import EventRecorder
from placement.model import Node
from placement.protocol import Answer, Probe


class Host(Protocol):
    @property
    def client(self) -> Client: ...

    @property
    def events(self) -> EventRecorder: ...

    @property
    def discovery(self) -> Discovery: ...

    @property
    def namespace(self) -> str:
        """Muster's own."""

    @property
    def config(self) -> Config: ...

    @property
    def entries(self) -> Mapping[str, Entry]:
        """By Workload UID; for reading only."""

    @property
    def nodes(self) -> Mapping[str, Node]: ...

    def on_workload(self, listener: Callable[[str], None]) -> None:
        """Call the listener with the UID of each Workload that changed or went."""

    def on_config(self, listener: Callable[[], None]) -> None: ...

    def on_nodes(self, listener: Callable[[], None]) -> None: ...

    def report_check(self, uid: str, result: CheckResult) -> bool:
        """False if the result was a duplicate or came too late."""

    def set_blackouts(self, blackouts: tuple[Blackout, ...]) -> None: ...

    async def probe(self, question: Probe) -> Answer: ...
