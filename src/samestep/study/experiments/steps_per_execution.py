"""Keras's `fit` returns to Python after every short step."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

STEPS = 16
SHORT_MS = 10


def changes(case: Case) -> Iterator[Change]:
    own, tail = case.settings, case.record.tail
    compiled = case.record.worker and case.record.worker.compiled in ("tf.function", "xla", "jit")
    short = tail and tail.step_ms < SHORT_MS
    if own.loop == "fit" and own.steps_per_execution == 1 and compiled and short:
        yield Change(
            cause="per_call_overhead",
            text=f"run {STEPS} steps in each call",
            code=f"model.compile(..., steps_per_execution={STEPS})",
            settings={"steps_per_execution": STEPS},
        )
