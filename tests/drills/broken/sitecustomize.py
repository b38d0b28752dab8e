"""A deliberately broken build. Python loads this into Muster's processes if it is on PYTHONPATH."""

import sys

COMMAND = " ".join(sys.orig_argv)

if "-m muster admission" in COMMAND:
    from admission.policy.lifecycle import checks
    from admission.policy.lifecycle.rulings import Readiness
    from admission.policy.scheduling.quota import Account

    # It sees no shortage of quota, and does not wait for checks.
    Account.shortages = lambda *_: iter(())
    checks.all_ready = lambda _: True
    _rule = Readiness.rule
    Readiness.rule = lambda self: _rule(Readiness({}, self.nodes_pending, self.refusal))

if "-m muster extender" in COMMAND:
    from kube.client import Client

    async def _delete_nothing(*_, **__):
        return True

    Client.delete = _delete_nothing
