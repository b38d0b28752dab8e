"""Pods whose owner cannot be suspended wait behind a scheduling gate, and are stopped by deletion."""
