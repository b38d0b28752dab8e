"""The one kind of error that the sandbox reports without a traceback."""


class SandboxError(Exception):
    """The sandbox cannot start or go on; the message says why."""
