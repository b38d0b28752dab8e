"""Maintenance windows: when they occur, what still blocks their nodes, and their check."""
