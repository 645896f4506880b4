"""Most of a batch is padding."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

CODE = """order = np.argsort(lengths)  # then shuffle the batches, and not the samples
for rows in np.split(order, range(batch_size, len(order), batch_size)):
    steps = -(-lengths[rows].max() // {0}) * {0}  # few shapes, so few recompiles
    batch = x[rows, :steps], y[rows]"""


def changes(case: Case) -> Iterator[Change]:
    workload = case.cell.workload
    if workload.lengths and case.settings.padding == "full":
        yield Change(
            cause="padding",
            text="batch sequences of like lengths together",
            code=CODE.format(-(-workload.input[0] // 10)),
            settings={"padding": "bucket"},
            changes_results=True,
        )
