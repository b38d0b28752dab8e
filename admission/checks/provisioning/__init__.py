"""The provisioning check: asks a cluster autoscaler for the nodes of a whole gang."""
