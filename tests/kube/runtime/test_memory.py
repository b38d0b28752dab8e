"""It runs in a process of its own, since the settings are for the whole process."""

import subprocess
import sys

PROGRAM = """
import gc, weakref
from kube.runtime import memory

class Cycle:
    def __init__(self):
        self.itself = self

memory.configure()
try:
    with memory.while_listing():
        assert not gc.isenabled()
        state = Cycle()
        raise TimeoutError
except TimeoutError:
    assert gc.isenabled()
alive = weakref.ref(state)
del state
with memory.while_listing():
    assert alive() is None
"""


def test_collection_resumes_after_a_failed_listing_and_the_next_term_frees_what_it_left():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
