"""The audit trail: a rotated JSON Lines log of decisions, and their replay."""

from admission.audit.log import AuditLog

__all__ = ["AuditLog"]
