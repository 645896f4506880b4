"""torch's optimizer updates one tensor at a time, with several operators for each."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

FUSED = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
FOREACH = {"rmsprop": "RMSprop", "adadelta": "Adadelta"}


def changes(case: Case) -> Iterator[Change]:
    own, name = case.settings, case.cell.workload.optimizer["name"]
    if own.task == "train" and not own.fused_optimizer:
        option = "fused" if name in FUSED else "foreach"
        if case.matters(case.profile.optimizer_share):
            yield Change(
                cause="unfused_optimizer",
                text=f"use the optimizer's {option} kernel",
                code=f"torch.optim.{(FUSED | FOREACH)[name]}(parameters, ..., {option}=True)",
                settings={"fused_optimizer": True},
            )
