"""Microsoft's Philly trace, in the form published with Chronus (Gao et al., SoCC 2021)."""

from muster.simulate.formats.cells import Reading, items
from muster.simulate.formats.times import read_length, read_moments
from muster.simulate.trace import Job, split_over_nodes
from muster.tables import Row

COLUMNS = ("job_id", "user", "num_gpu", "submit_time", "duration")


def read(rows: list[Row], reading: Reading) -> list[Job]:
    submits = read_moments([(row, "submit_time") for row in rows], reading.times, reading.assumptions)
    jobs = [
        Job(
            name=row.name("job_id"),
            tenant=row.name("user") or "default",
            submit=submit,
            duration=read_length(row, "duration"),
            members=split_over_nodes(items(row, "num_gpu"), reading.node_gpus),
        )
        for row, submit in zip(rows, submits, strict=True)
    ]
    reading.assumptions.append(
        "The Philly format gives no CPU, memory, priority or time limit, so jobs ask for GPUs alone."
        " Its deadline and model columns are not used."
    )
    reading.note(sum(job.pods > 1 for job in jobs), "job", f"Split into pods of {reading.node_gpus} GPUs")
    reading.note(sum(not job.gpus for job in jobs), "job", "Asking for no GPU, and taking only a pod slot")
    return jobs
