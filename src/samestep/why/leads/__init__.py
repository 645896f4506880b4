"""From a script's symptoms to the changes worth trying. Each module has some of the causes."""

from __future__ import annotations

from ..observed import Observed
from . import compiling, feeding, kernels, process
from .lead import Lead

__all__ = ["Lead", "leads"]
_SEARCHES = (
    feeding.input_pipeline,
    feeding.per_call_overhead,
    feeding.small_batch,
    feeding.padding,
    feeding.host_sync,
    compiling.not_compiled,
    compiling.recompilation,
    kernels.unfused_rnn,
    kernels.unfused_optimizer,
    kernels.memory_layout,
    kernels.precision,
    kernels.denormals,
    kernels.dense_gradient,
    process.allocator,
    process.threads,
    process.debug_mode,
    process.garbage_collection,
)


def leads(script: Observed) -> list[Lead]:
    found = [lead for search in _SEARCHES for lead in search(script)]
    # Compiling takes a minute, and is tried only where nothing else stands out.
    if not any(lead.plain or lead.cause == "small_batch" for lead in found):
        found += compiling.torch_compile(script)
    return found
