"""Each operator is dispatched by itself, where a compiler would join them."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

HAND = {
    ("torch", "true"): ("compile with torch.compile", "model = torch.compile(model)"),
    ("jax", "true"): ("compile the step with jit", "step = jax.jit(step, donate_argnums=0)"),
    ("tensorflow", "true"): ("compile the step with tf.function", "step = tf.function(step)"),
    ("tensorflow", "xla"): (
        "compile the step with XLA",
        "step = tf.function(step, jit_compile=True)",
    ),
}
UNTRIED = {
    ("torch", "eager"): ["true"],
    ("jax", "eager"): ["true"],
    ("tensorflow", "eager"): ["true", "xla"],
    ("tensorflow", "tf.function"): ["xla"],
}


def changes(case: Case) -> Iterator[Change]:
    workload, worker = case.cell.workload, case.record.worker
    # torch.compile takes no second derivatives, leaves nn.LSTM as it is, and unrolls Keras's.
    beyond_torch = workload.has("recurrent") or workload.loss == "poisson_residual"
    if not worker or (case.framework == "torch" and beyond_torch):
        return
    for level in UNTRIED.get((case.framework, worker.compiled), []):
        text, code = HAND[case.framework, level]
        if case.settings.loop == "fit":
            graph_only = (case.framework, level) == ("tensorflow", "true")
            code = (
                f"model.compile(..., {'run_eagerly=False' if graph_only else 'jit_compile=True'})"
            )
        yield Change(cause="not_compiled", text=text, code=code, settings={"compile": level})
