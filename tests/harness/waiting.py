"""Waiting on conditions instead of sleeping."""

import time

from tests.harness.api import ApiError


def wait(check, what="", timeout=60, report=str):
    """Returns the first true result of check().

    Not found, a missing key or a failed assert mean "not yet".
    """
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        try:
            if last := check():
                return last
        except (AssertionError, LookupError, OSError) as error:
            last = error
        except ApiError as error:
            if error.status not in (404, 409, 429) and error.status < 500:
                raise
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(
                f"waited {timeout} s for {what or 'a condition'}; last saw {last!r}\n{report()}"
            )
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
