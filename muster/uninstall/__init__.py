"""`muster uninstall`: `inventory` reads the cluster, `plan` decides without I/O, and `steps` act."""
