"""The kube-scheduler extender: the node ledger, Reservations and the bind barrier."""
