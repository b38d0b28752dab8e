"""Tells the format of a trace from its header, and reads it."""

from pathlib import Path

from msgspec.structs import replace

from muster.simulate.formats import alibaba, philly, plain, sacct
from muster.simulate.formats.cells import Reading
from muster.simulate.formats.times import TimeStyle
from muster.simulate.trace import Trace
from muster.tables import MissingColumnsError, TableError, read_table

FORMATS = {
    "plain": (plain.COLUMNS, plain.OPTIONAL, plain.read),
    "Philly": (philly.COLUMNS, (), philly.read),
    "Alibaba": (alibaba.COLUMNS, alibaba.OPTIONAL, alibaba.read),
    "sacct": (sacct.COLUMNS, sacct.OPTIONAL, sacct.read),
}


def read_trace(path: Path, node_gpus: int = 8, times: TimeStyle | None = None) -> Trace:
    """The jobs in order of submission, the first at time 0."""
    misses = []
    for name, (columns, optional, read) in FORMATS.items():
        try:
            rows = read_table(path, columns, optional)
        except MissingColumnsError as miss:
            misses.append((len(miss.missing) / len(columns), name, miss.missing))
            continue
        reading = Reading(node_gpus, times)
        jobs = sorted(read(rows, reading) if rows else [], key=lambda job: job.submit)
        if not jobs:
            raise TableError(f"{path} has a header of the {name} format, but no job to run")
        shifted = [replace(job, submit=job.submit - jobs[0].submit) for job in jobs]
        return Trace(f"{path.name} ({name} format)", shifted, reading.assumptions)
    _, name, missing = min(misses, key=lambda miss: miss[0])
    raise TableError(
        f"{path} is in none of the formats {', '.join(FORMATS)};"
        f" for {name}, its header lacks {', '.join(missing)}"
    )
