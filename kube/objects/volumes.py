"""Which nodes a pod's volumes allow."""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from kube.objects.pods import claim_names, has_ended
from kube.quantity import amounts
from kube.resources import Json
from placement.model.constraints import (
    Labels,
    LabelSelector,
    LocalVolumes,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
)
from placement.model.gang import HOSTNAME

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
SINGLE_POD_MODE = "ReadWriteOncePod"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class VolumeNotReady(Exception):
    """kube-scheduler would refuse the pod on every node; the text says why."""


class VolumeUnavailable(VolumeNotReady):
    """The cause is no step of binding, nor a watch that lags, so it will not pass in a moment."""


class Volume(Struct, frozen=True):
    storage_class: str
    size: int
    access_modes: frozenset[str]
    labels: Labels
    selector: NodeSelector
    """Empty if any node can mount it."""
    claimed_by: str
    """The `namespace/name` of the claim that has it, or empty."""
    block: bool = False
    host: str = ""
    """The hostname of the one node that can mount it, if it is local."""


class VolumeClaim(Struct, frozen=True):
    volume: str
    storage_class: str
    size: int
    access_modes: frozenset[str]
    selector: LabelSelector
    selected_node: str
    bound: bool
    """Naming a volume is not enough: kube-scheduler waits until the volume controller has bound it."""
    block: bool = False


class StorageClass(Struct, frozen=True):
    waits_for_pod: bool
    provisions: bool
    selector: NodeSelector
    is_default: bool = False
    created: str = ""
    """Of several default classes, the newest applies."""


def volume_of(raw: Json) -> Volume:
    spec, labels = raw["spec"], raw["metadata"].get("labels") or {}
    required = (spec.get("nodeAffinity") or {}).get("required") or {}
    terms = msgspec.convert(required.get("nodeSelectorTerms") or (), NodeSelector)
    zones = tuple(
        Requirement(key, "In", tuple(labels[key].split("__"))) for key in _ZONE_LABELS if key in labels
    )
    if zones and not terms:
        # kube-scheduler lets a node with no zone labels mount any zonal volume.
        unzoned = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
        terms = (NodeSelectorTerm(zones), NodeSelectorTerm(unzoned))
    claim = spec.get("claimRef")
    return Volume(
        storage_class=spec.get("storageClassName") or "",
        size=amounts(spec.get("capacity")).get("storage", 0),
        access_modes=frozenset(spec.get("accessModes") or ()),
        labels=labels,
        selector=terms,
        claimed_by=f"{claim.get('namespace')}/{claim.get('name')}" if claim else "",
        block=spec.get("volumeMode") == "Block",
        host=_only_host(terms),
    )


def _only_host(selector: NodeSelector) -> str:
    match selector:
        case [NodeSelectorTerm(match_expressions=[Requirement(key, "In", [host])], match_fields=[])]:
            return host if key == HOSTNAME else ""
    return ""


def claim_of(raw: Json) -> VolumeClaim:
    spec, annotations = raw["spec"], raw["metadata"].get("annotations") or {}
    return VolumeClaim(
        volume=spec.get("volumeName") or "",
        storage_class=spec.get("storageClassName") or "",
        size=amounts((spec.get("resources") or {}).get("requests")).get("storage", 0),
        access_modes=frozenset(spec.get("accessModes") or ()),
        selector=msgspec.convert(spec.get("selector") or {}, LabelSelector),
        selected_node=annotations.get("volume.kubernetes.io/selected-node", ""),
        bound=BIND_COMPLETED in annotations,
        block=spec.get("volumeMode") == "Block",
    )


def storage_class_of(raw: Json) -> StorageClass:
    metadata = raw.get("metadata") or {}
    return StorageClass(
        is_default=(metadata.get("annotations") or {}).get(DEFAULT_CLASS) == "true",
        created=metadata.get("creationTimestamp") or "",
        waits_for_pod=raw.get("volumeBindingMode") == "WaitForFirstConsumer",
        provisions=raw["provisioner"] != _NO_PROVISIONER,
        selector=tuple(
            NodeSelectorTerm(
                tuple(
                    Requirement(one["key"], "In", tuple(one["values"]))
                    for one in term["matchLabelExpressions"]
                )
            )
            for term in raw.get("allowedTopologies") or ()
            if term.get("matchLabelExpressions")
        ),
    )


class PodVolumes(NamedTuple):
    """What a pod's volumes ask of its node."""

    affinity: tuple[NodeSelector, ...] = ()
    local: tuple[LocalVolumes, ...] = ()
    one_node: bool = False
    """The pods share a claim that is yet to get a local volume, so they must share a node."""

    def allows(self, node: str, labels: Labels) -> bool:
        return all(any(term.matches(node, labels) for term in selector) for selector in self.affinity)


class ClaimUsers:
    """Which assigned pods mount which claims. `on_change` gets a claim's `namespace/name`."""

    def __init__(self, on_change: Callable[[str], None] = lambda claim: None) -> None:
        self._on_change = on_change
        self._claims_of: dict[str, set[str]] = {}
        """By a pod's UID."""
        self._pods_of: dict[str, dict[str, str]] = {}
        """By claim and UID, the pods' names."""

    def observe(self, pod: Json) -> None:
        if not pod["spec"].get("volumes"):
            return
        metadata, uid = pod["metadata"], pod["metadata"]["uid"]
        if not pod["spec"].get("nodeName") or has_ended(pod):
            self.forget(uid)
        elif uid not in self._claims_of and (names := claim_names(pod)):
            self._claims_of[uid] = {f"{metadata['namespace']}/{name}" for name in names}
            for claim in self._claims_of[uid]:
                self._pods_of.setdefault(claim, {})[uid] = metadata["name"]
                self._on_change(claim)

    def forget(self, uid: str) -> None:
        for claim in self._claims_of.pop(uid, ()):
            del self._pods_of[claim][uid]
            if not self._pods_of[claim]:
                del self._pods_of[claim]
            self._on_change(claim)

    def user_of(self, claim: str) -> str:
        """The name of one pod that mounts the claim, or empty."""
        return min(self._pods_of.get(claim, {}).values(), default="")


class _Wanted(NamedTuple):
    """One volume of a pod."""

    key: str
    noun: str
    claim: VolumeClaim
    pods: int
    """How many pods mount this very claim."""


class Storage(Struct, frozen=True):
    """Claims by `namespace/name`, the others by name. Its methods raise VolumeNotReady."""

    claims: Mapping[str, VolumeClaim]
    volumes: Mapping[str, Volume]
    classes: Mapping[str, StorageClass]
    users: ClaimUsers = field(default_factory=ClaimUsers)

    def for_claims(self, namespace: str, names: Iterable[str]) -> PodVolumes:
        return self._combine([self._named(namespace, name, 1) for name in dict.fromkeys(names)])

    def for_spec(self, namespace: str, spec: Json, pods: int = 1, pod_name: str = "") -> PodVolumes:
        """For `pods` pods of one template, or for one pod. An ephemeral volume's claim need not exist."""
        wanted = [self._named(namespace, name, pods) for name in dict.fromkeys(claim_names({"spec": spec}))]
        for volume in spec.get("volumes") or ():
            if volume.get("ephemeral"):
                key = f"{namespace}/{pod_name}-{volume['name']}"
                claim = self.claims.get(key) or self._new_claim(volume["ephemeral"]["volumeClaimTemplate"])
                known = self.classes.get(claim.storage_class)
                if claim.storage_class and known is None and not claim.volume:
                    raise VolumeNotReady(f"the StorageClass {claim.storage_class} does not exist")
                # A class that binds at once gives no sign of where the volume will be.
                if claim.bound or (known and known.waits_for_pod and not claim.volume):
                    wanted.append(_Wanted(key, f"ephemeral volume {volume['name']}", claim, 1))
        return self._combine(wanted)

    def _named(self, namespace: str, name: str, pods: int) -> _Wanted:
        key, noun = f"{namespace}/{name}", f"PersistentVolumeClaim {name}"
        if (claim := self.claims.get(key)) is None:
            raise VolumeNotReady(f"the {noun} does not exist")
        if SINGLE_POD_MODE in claim.access_modes:
            if pods > 1:
                raise VolumeUnavailable(f"the {noun} is {SINGLE_POD_MODE}, but {pods} pods would mount it")
            if user := self.users.user_of(key):
                raise VolumeUnavailable(f"the {noun} is {SINGLE_POD_MODE}, and the pod {user} uses it")
        return _Wanted(key, noun, claim, pods)

    def _new_claim(self, template: Json) -> VolumeClaim:
        spec = template["spec"]
        if spec.get("storageClassName") is None:
            defaults = [(each.created, name) for name, each in self.classes.items() if each.is_default]
            spec = spec | {"storageClassName": max(defaults, default=("", ""))[1]}
        return claim_of({"metadata": {}, "spec": spec})

    def _combine(self, wanted: list[_Wanted]) -> PodVolumes:
        affinity, one_node = [], False
        by_class: dict[str, list[dict[str, Volume]]] = {}
        for each in wanted:
            if (selector := self._fixed_selector(each)) is None:
                storage_class, free = self.classes[each.claim.storage_class], self._free_volumes(each)
                selector = _reach(free.values(), storage_class, each.noun)
                if not storage_class.provisions and all(volume.host for volume in free.values()):
                    one_node |= each.pods > 1
                    if each.pods == 1 and not any(volume.claimed_by for volume in free.values()):
                        by_class.setdefault(each.claim.storage_class, []).append(free)
            affinity.append(selector)
        local = tuple(_local_volumes(name, choices) for name, choices in sorted(by_class.items()))
        return PodVolumes(tuple(filter(None, affinity)), local, one_node)

    def _fixed_selector(self, wanted: _Wanted) -> NodeSelector | None:
        """None if the claim waits for the pod's node to be chosen."""
        _, noun, claim, _ = wanted
        if claim.volume:
            if claim.volume not in self.volumes:
                raise VolumeNotReady(f"the volume of the {noun} does not exist")
            if not claim.bound:
                raise VolumeNotReady(f"the {noun} is not bound yet")
            return self.volumes[claim.volume].selector
        storage_class = self.classes.get(claim.storage_class)
        if storage_class is None or not storage_class.waits_for_pod:
            raise VolumeNotReady(f"the {noun} is not bound yet")
        named = Requirement("metadata.name", "In", (claim.selected_node,))
        return (NodeSelectorTerm(match_fields=(named,)),) if claim.selected_node else None

    def _free_volumes(self, wanted: _Wanted) -> dict[str, Volume]:
        """A volume that names the claim is the only one that it can get."""
        found = {name: each for name, each in self.volumes.items() if _could_bind(wanted, each)}
        return {name: each for name, each in found.items() if each.claimed_by} or found


def _could_bind(wanted: _Wanted, volume: Volume) -> bool:
    claim = wanted.claim
    return (
        volume.claimed_by in ("", wanted.key)
        and volume.storage_class == claim.storage_class
        and volume.size >= claim.size
        and volume.block == claim.block
        and claim.access_modes <= volume.access_modes
        and claim.selector.matches(volume.labels)
    )


def _reach(free: Collection[Volume], storage_class: StorageClass, noun: str) -> NodeSelector:
    """The nodes that could get one of these volumes, or a new one."""
    options = [volume.selector for volume in free if not volume.host]
    if hosts := sorted({volume.host for volume in free if volume.host}):
        options.append((NodeSelectorTerm((Requirement(HOSTNAME, "In", tuple(hosts)),)),))
    if storage_class.provisions:
        options.append(storage_class.selector)
    if not options:
        raise VolumeUnavailable(f"no free volume matches the {noun}")
    return tuple(dict.fromkeys(term for option in options for term in option)) if all(options) else ()


def _local_volumes(storage_class: str, choices: list[dict[str, Volume]]) -> LocalVolumes:
    """`choices` has, for each of a pod's claims of one class, the volumes that it could get."""
    free = Counter(volume.host for volume in ChainMap(*choices).values())
    if max(free.values()) < len(choices):
        raise VolumeUnavailable(f"no node has {len(choices)} free volumes of the class {storage_class}")
    return LocalVolumes(storage_class, len(choices), dict(sorted(free.items())))
