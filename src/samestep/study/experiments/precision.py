"""The numbers are wider than the hardware's fastest."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

CODE = {
    "float32": {
        "torch": "model, x = model.float(), x.float()",
        "keras": 'keras.config.set_dtype_policy("float32")',
        "jax": 'jax.config.update("jax_enable_x64", False)',
    },
    "bfloat16": {
        "torch": "with torch.autocast(device.type, torch.bfloat16):\n    loss = f(model(x), y)",
        "keras": 'keras.config.set_dtype_policy("mixed_bfloat16")',
        "jax": "nn.Dense(units, dtype=jnp.bfloat16)  # and so in every layer",
    },
    "tf32": {
        "torch": "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True",
        "tensorflow": "tf.config.experimental.enable_tensor_float_32_execution(True)",
        "jax": 'jax.config.update("jax_default_matmul_precision", "tensorfloat32")',
    },
}


def changes(case: Case) -> Iterator[Change]:
    own = case.settings.precision
    wanted = {
        "float32": own == "float64",
        "tf32": own == "float32" and not case.on_cpu,
        "bfloat16": own in ("float32", "tf32") and case.profile.native_bfloat16,
    }
    layers = "keras" if case.keras or case.framework == "tensorflow" else case.framework
    for name in filter(wanted.get, wanted):
        yield Change(
            cause="precision",
            text=f"compute in {name}, and not in {own}",
            code=CODE[name][case.framework if name == "tf32" else layers],
            settings={"precision": name},
            changes_results=True,
        )
