"""One fault of each kind, as `make drills` injects them."""

import random

import pytest

from tests.drills import catalogue, drill, report
from tests.drills.rig import rig


@pytest.mark.timeout(900)
def test_one_fault_of_each_kind_breaks_no_promise(tmp_path):
    programme = catalogue.programme(catalogue.KINDS, len(catalogue.KINDS), random.Random(1))
    with rig(tmp_path, lease=4) as started:
        outcome = drill.run(started, programme, seed=1)
    text = report.describe(outcome)
    assert outcome.passed, text
    assert {one.kind for one in outcome.injections if one.counted} == set(catalogue.KINDS), text
