"""Threads cost more to coordinate than they give, or cores stand idle."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

CODE = {
    "torch": "torch.set_num_threads({0})",
    "tensorflow": "tf.config.threading.set_intra_op_parallelism_threads({0})",
    "jax": "# JAX follows the cores that it may use.",
}


def changes(case: Case) -> Iterator[Change]:
    if not (case.on_cpu and case.record.worker and case.record.hardware):
        return
    cores, used = case.record.hardware.cores, case.record.worker.threads
    for count in sorted({1, max(cores // 2, 1), cores} - {used}):
        code = CODE[case.framework].format(count)
        if count < cores:
            code += (
                f"\n# Start it with: taskset -c 0{f'-{count - 1}' * (count > 1)} python train.py"
            )
        yield Change(
            cause="threads",
            text=f"use {count} thread{'s' * (count > 1)}, and not {used}",
            code=code,
            settings={"threads": count},
        )
