"""Numbers near zero take a slow path in some CPUs. TensorFlow and JAX flush them by default."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

SLOWING = 1.15


def changes(case: Case) -> Iterator[Change]:
    # Gradients fade through time steps, and elsewhere denormals gather as training goes on.
    suspect = case.cell.workload.has("recurrent") or (case.profile.drift or 1) > SLOWING
    if suspect and case.on_cpu and not case.settings.flush_denormals:
        yield Change(
            cause="denormals",
            text="flush denormal numbers to zero",
            code="torch.set_flush_denormal(True)  # before the first operator",
            settings={"flush_denormals": True},
        )
