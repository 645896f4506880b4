"""A step is too small to keep the hardware busy."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

FACTOR = 4
BUSY = 0.25
"""At this share of the machine's matrix-product rate, a larger batch has little to give."""


def changes(case: Case) -> Iterator[Change]:
    cell, tail, peak = case.cell, case.record.tail, case.profile.matmul_gflops
    flops = cell.workload.flops(cell.settings.task) * cell.batch_size
    if not (tail and peak) or flops / tail.step_ms / 1e6 < BUSY * peak:
        size = FACTOR * cell.batch_size
        yield Change(
            cause="small_batch",
            text=f"take batches of {size}, and not {cell.batch_size}",
            code=f"batch_size = {size}",
            batch_factor=FACTOR,
            changes_results=case.settings.task == "train",
        )
