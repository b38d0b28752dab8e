"""Takes a recorded decision again, from its recorded inputs, with the code that took it."""

from typing import Any

import msgspec

from admission.policy.config import Config
from admission.policy.scheduling.choice import Allowance, Request, Try, choose
from admission.policy.scheduling.options import options_for
from admission.policy.scheduling.quota import Account, Shortage, Slot
from admission.policy.scheduling.records import (
    ChoiceRecord,
    Ledger,
    QuotaRecord,
    TermsRecord,
    describe,
    describe_choice,
)
from admission.policy.scheduling.shapes import Shape
from admission.policy.scheduling.vetting import exceeds, refuse
from kube import quantity
from kube.api.flavors import ResourceFlavor
from kube.api.meta import ObjectMeta, decode_scalar, encode_scalar


class Replay(msgspec.Struct, frozen=True):
    recorded: str
    replayed: str
    steps: tuple[str, ...] = ()

    @property
    def matches(self) -> bool:
        return self.recorded == self.replayed


def replay(inputs: Any) -> Replay:
    """Raises ValueError if `inputs` is not a record of the scheduler's."""
    raw = msgspec.to_builtins(inputs, enc_hook=encode_scalar)
    record = msgspec.convert(raw, TermsRecord | QuotaRecord | ChoiceRecord, dec_hook=decode_scalar)
    try:
        if isinstance(record, TermsRecord):
            return _terms(record)
        return _quota(record) if isinstance(record, QuotaRecord) else _choice(record)
    except LookupError as error:
        raise ValueError(f"the recorded inputs are incomplete: {error}") from error


def _terms(record: TermsRecord) -> Replay:
    flavors = {name: ResourceFlavor(ObjectMeta(name), spec) for name, spec in record.flavors.items()}
    options = options_for(Shape(record.pod_sets), record.spec, Config(flavors=flavors))
    refusal = refuse(record.queue, record.spec, record.terms, options)
    return Replay(record.decided, describe(*refusal) if refusal else "let it compete")


def _quota(record: QuotaRecord) -> Replay:
    account = _allowance(record.slots, record.path, record.may_borrow).account
    message = exceeds(account, [_usage(record.slots, each) for each in record.options], record.may_borrow)
    return Replay(record.decided, describe("ExceedsMaxQuota", message) if message else "let it compete")


def _choice(record: ChoiceRecord) -> Replay:
    per_pod = [[_usage(record.slots, pod) for pod in option] for option in record.per_pod]
    request = Request(per_pod, record.floors, record.counts, record.steps)
    allowance = _allowance(record.slots, record.path, record.may_borrow)
    shortages: dict[int, Shortage] = {}
    choosing = choose(request, allowance, record.fungibility, record.preempts, shortages)
    answers = dict(record.answers)
    asked: list[Try] = []
    try:
        asked.append(next(choosing))
        while asked[-1] in answers:
            asked.append(choosing.send(answers[asked[-1]]))
        replayed = f"ask what the record does not answer: {asked.pop()}"
    except StopIteration as stop:
        replayed = describe_choice(stop.value, record.flavors, any(each.action == "Place" for each in asked))
    names = [", ".join(flavors) for flavors in record.flavors]
    steps = [
        f"{names[index]}: {quantity.spell(slot[1], excess)} {slot[1]} short in {account.name}"
        for index, (account, slot, excess) in shortages.items()
    ] + [
        f"{names[each.option]}: {each.action} {sum(each.counts)} pods: {'yes' if answers[each] else 'no'}"
        for each in asked
    ]
    return Replay(record.decided, replayed, tuple(steps))


def _usage(slots: list[Slot], amounts: list[int]) -> dict[Slot, int]:
    return {slot: amount for slot, amount in zip(slots, amounts, strict=True) if amount}


def _allowance(slots: list[Slot], path: list[Ledger], may_borrow: bool) -> Allowance:
    accounts: list[Account] = []
    holds, if_borrowing = {}, {}
    for ledger in reversed(path):
        account = Account(ledger.name, accounts[-1] if accounts else None)
        account.total, account.kept = _usage(slots, ledger.total), _usage(slots, ledger.kept)
        account.used = _usage(slots, ledger.used)
        for index, slot in enumerate(slots):
            if (limit := ledger.borrowing_limit[index]) is not None:
                account.borrowing_limit[slot] = limit
            holds[account, slot] = ledger.held[index]
            if_borrowing[account, slot] = ledger.held_if_borrowing[index]
        accounts.append(account)
    return Allowance(accounts[-1], holds, if_borrowing, may_borrow)
