"""A pod that was given the admission gate, and the patches that ungate and requeue it."""

import hashlib
import re
import sys
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType

from admission.jobs.description import Gating, Kinds, kind_of
from admission.jobs.job import pod_edits
from admission.jobs.pods import MEMBER_ANNOTATIONS, JobPod, read_pod
from admission.jobs.roles import InvalidJob, JobRole
from admission.jobs.unstructured import annotations_of, labels_of, write
from admission.jobs.workload_spec import PARAMETER_PREFIXES
from admission.policy.effects import DesiredJob
from kube import keys
from kube.interning import interned
from kube.objects.membership import controller_of
from kube.objects.pods import gates_of
from kube.resources import Json
from placement.model.constraints import Labels

SINGLE_POD, POD_GROUP = "Pod", "PodGroup"
UNTRACKED = "-"
"""The member of a set's pod that was admitted as a single pod, as while its set was unknown."""
_USER_PREFIXES = (f"{keys.GROUP}/", f"{keys.KUEUE_GROUP}/", *PARAMETER_PREFIXES)
_CONTAINER_FIELDS = ("image", "resources", "ports", "restartPolicy")
_ROLE_KEYS = (
    keys.PODSET_REQUIRED_TOPOLOGY,
    keys.PODSET_PREFERRED_TOPOLOGY,
    keys.PODSET_SLICE_REQUIRED_TOPOLOGY,
    keys.PODSET_SLICE_SIZE,
    keys.PODSET_SLICE_CONSTRAINTS,
    keys.PODSET_GROUP_NAME,
)
SLICE_FLAGS = (keys.PODSET_SLICE_SPREAD, keys.PODSET_SLICE_EXCLUSIVE)
_POD_FIELDS = (
    "affinity",
    "hostNetwork",
    "nodeSelector",
    "overhead",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "schedulerName",
    "serviceAccountName",
    "tolerations",
    "topologySpreadConstraints",
)


class BareGangKey(NamedTuple):
    kind: str
    """SINGLE_POD or POD_GROUP."""
    namespace: str
    name: str
    uid: str = ""
    """Of a single pod."""


class SetKey(NamedTuple):
    """A Deployment, StatefulSet or the like. It has no UID, since a new set adopts the pods of its name."""

    kind: str
    namespace: str
    name: str


class ReplicaKey(NamedTuple):
    """One Workload of a set."""

    set: SetKey
    group: str = ""
    """Which of the set's gangs, as in a LeaderWorkerSet."""
    member: str = ""
    """Empty for the gang itself. Otherwise the number of a pod that is admitted on its own."""

    @property
    def text(self) -> str:
        return "/".join((self.set.kind, self.set.name, self.group, self.member))

    @classmethod
    def parse(cls, namespace: str, text: str) -> "ReplicaKey | None":
        if len(parts := text.split("/")) != 4:
            return None
        return cls(SetKey(parts[0], namespace, parts[1]), *parts[2:])


class UngateRecord(Struct, frozen=True):
    """What a gang was admitted with. Each of its pods keeps a copy, as the annotation `keys.RELEASE`."""

    counts: dict[str, int]
    templates: str = ""
    """A digest of its set's templates at that time."""
    replica: str | UnsetType = UNSET
    """The text of its ReplicaKey."""


class GatedPod(JobPod, frozen=True, gc=False, kw_only=True):
    gang: BareGangKey
    """Its gang, unless a set takes it."""
    replica: ReplicaKey | None
    """Its set and group. The member is known only once the pod is admitted."""
    version: int
    created: str
    annotations: Labels
    """Only Muster's and Kueue's."""
    spec: bytes
    gates: tuple[str, ...]
    has_controller: bool

    @property
    def template(self) -> Json:
        metadata = {"labels": dict(self.labels), "annotations": dict(self.annotations)}
        return {"metadata": metadata, "spec": msgspec.json.decode(self.spec)}

    @property
    def admitted(self) -> bool:
        return bool(self.reservation) and not self.ended

    @property
    def waiting(self) -> bool:
        return not (self.reservation or self.ended or self.terminating)

    @property
    def shape(self) -> str:
        """Equal for pods that are interchangeable in a plan."""
        topology = [keys.user_value(self.annotations, key) for key in _ROLE_KEYS]
        # The digest is in the names of stored roles, so keys that are not set must not change it.
        topology += [key for key in SLICE_FLAGS if keys.user_value(self.annotations, key)]
        return digest(self.spec + repr(topology).encode())

    @property
    def foreign_gate(self) -> str | None:
        return next((gate for gate in self.gates if gate not in (keys.ADMISSION_GATE, keys.GANG_GATE)), None)


def gated_pod_of(raw: Json, kinds: Kinds) -> GatedPod | None:
    metadata, labels = raw["metadata"], labels_of(raw)
    if keys.QUEUED not in labels:
        return None
    annotations = user_keys(annotations_of(raw))
    annotations.pop(keys.WOKEN_AT, None)
    return read_pod(
        GatedPod,
        raw,
        interned(labels),
        gang=_gang_key(raw),
        replica=replica_key_of(raw, kinds),
        version=int(metadata["resourceVersion"]),
        created=sys.intern(metadata["creationTimestamp"]),
        annotations=interned(annotations),
        spec=_one_copy(encoded_spec(raw["spec"])),
        gates=tuple(gates_of(raw["spec"])),
        has_controller=controller_of(raw) is not None,
    )


def role_of_pods(name: str, pods: list[GatedPod]) -> JobRole:
    template = pods[0].template
    common = set.intersection(*(set(pod.labels.items()) for pod in pods))
    template["metadata"]["labels"] = dict(sorted(common))
    return JobRole(name, template, ("spec",), len(pods), len(pods), created=len(pods))


def record_of(annotations: Labels) -> UngateRecord | None:
    try:
        return msgspec.json.decode(annotations.get(keys.RELEASE, ""), type=UngateRecord)
    except msgspec.DecodeError:
        return None


def ungate_patch(pod: GatedPod, desired: DesiredJob, workload: str, record: UngateRecord) -> Json:
    patch = _conditional_patch(pod)
    for pointer, value in pod_edits(desired, workload, pod.role, pod.template["spec"]).items():
        # Kubernetes lets a node selector grow only while the pod is gated.
        if pointer[1] != "nodeSelector" or keys.ADMISSION_GATE in pod.gates:
            write(patch, pointer, value)
    rank = None if pod.rank is None else str(pod.rank)
    patch["metadata"]["annotations"] |= {keys.RANK: rank, keys.RELEASE: msgspec.json.encode(record).decode()}
    if keys.ADMISSION_GATE in pod.gates:
        gates = [{"name": gate} for gate in pod.gates if gate != keys.ADMISSION_GATE]
        patch["spec"]["schedulingGates"] = gates
    return patch


def requeue_patch(pod: GatedPod) -> Json:
    """No gate can be put back, but the extender gives no node to a queued pod that names no Reservation."""
    annotations = dict.fromkeys((*MEMBER_ANNOTATIONS, keys.RELEASE))
    return _conditional_patch(pod, labels={keys.WORKLOAD: None}, annotations=annotations)


def _conditional_patch(pod: GatedPod, **metadata: Json) -> Json:
    return {"metadata": {"uid": pod.uid, "resourceVersion": str(pod.version), **metadata}, "spec": {}}


def user_keys(entries: Labels) -> Labels:
    return {key: value for key, value in entries.items() if key.startswith(_USER_PREFIXES)}


def _gang_key(pod: Json) -> BareGangKey:
    metadata = pod["metadata"]
    if group := group_name(pod):
        return BareGangKey(POD_GROUP, metadata["namespace"], group)
    return BareGangKey(SINGLE_POD, metadata["namespace"], metadata["name"], metadata["uid"])


def replica_key_of(pod: Json, kinds: Kinds) -> ReplicaKey | None:
    """An admitted pod stays with its Workload, whatever becomes of its owner."""
    namespace, labels, annotations = pod["metadata"]["namespace"], labels_of(pod), annotations_of(pod)
    admitted = keys.WORKLOAD in labels
    if admitted and (record := record_of(annotations)) and record.replica:
        return ReplicaKey.parse(namespace, record.replica)
    gated = {kind.kind: kind.gated for kind in kinds.values() if kind.gated}
    if gating := gated.get(kind := annotations.get(keys.GANG_OF, "")):
        key = SetKey(kind, namespace, _set_name(pod, gating))
        return ReplicaKey(key, labels.get(gating.gang_label or "", ""))
    if group_name(pod) or (owner := controller_of(pod)) is None:
        return None
    member = UNTRACKED if admitted else ""
    if (described := kind_of(kinds, owner)) and described.gated:
        return ReplicaKey(SetKey(described.kind, namespace, _set_name(pod, described.gated)), member=member)
    for kind, gating in gated.items():
        if (revision := labels.get(gating.revision_label or "")) and owner.name.endswith(f"-{revision}"):
            return ReplicaKey(SetKey(kind, namespace, owner.name.removesuffix(f"-{revision}")), member=member)
    return None


def _set_name(pod: Json, gating: Gating) -> str:
    if gating.name_label:
        return labels_of(pod).get(gating.name_label, "")
    owner = controller_of(pod)
    # An orphan of a StatefulSet is still named after it.
    return owner.name if owner else str(pod["metadata"]["name"].rpartition("-")[0])


def group_name(pod: Json) -> str | None:
    key = keys.POD_GROUP_NAME
    return keys.user_value(labels_of(pod), key) or keys.user_value(annotations_of(pod), key)


def total_count(annotations: Labels) -> int:
    text = keys.user_value(annotations, keys.POD_GROUP_TOTAL_COUNT) or ""
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise InvalidJob(
            f"a pod with {keys.POD_GROUP_NAME} needs the annotation {keys.POD_GROUP_TOTAL_COUNT},"
            f" a whole number above 0, not {text!r}"
        )
    return int(text)


def encoded_spec(spec: Json) -> bytes:
    """The part of a pod's spec that its admission depends on. Equal pods give equal bytes."""
    slim = {field: spec[field] for field in _POD_FIELDS if spec.get(field)}
    for field in ("containers", "initContainers"):
        slim[field] = [
            {key: one[key] for key in _CONTAINER_FIELDS if key in one} for one in spec.get(field) or ()
        ]
    volumes = spec.get("volumes") or ()
    claims = (volume.get("persistentVolumeClaim") for volume in volumes)
    slim["volumes"] = [{"persistentVolumeClaim": claim} for claim in claims if claim]
    slim["volumes"] += [volume for volume in volumes if volume.get("ephemeral")]
    return msgspec.json.encode(slim, order="sorted")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


@lru_cache(maxsize=1024)
def _one_copy(spec: bytes) -> bytes:
    return spec
