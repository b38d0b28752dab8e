"""The part of Muster's configuration file that tunes the built-in checks."""

from typing import Annotated

from msgspec import Meta

from kube.runtime.settings_model import Section


class CheckSettings(Section, frozen=True):
    concurrency: Annotated[int, Meta(ge=1, le=256)] = 16
    """How many jobs one AdmissionCheck evaluates at a time."""
    usage_flush_seconds: Annotated[float, Meta(gt=0, le=300)] = 5.0
    """How long starts and ends of jobs are gathered before a tenant's usage record is written."""
    usage_retention_days: Annotated[int, Meta(ge=366, le=1100)] = 400
    """How long daily usage is kept. A yearly budget needs a whole year of it."""
