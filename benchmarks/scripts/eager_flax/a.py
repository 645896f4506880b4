import flax.linen as nn
import jax
import numpy as np
import optax

rows = np.random.default_rng(0).normal(size=(4096, 32)).astype("float32")
model, adam = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(1)]), optax.adam(1e-3)
params = model.init(jax.random.key(0), rows[:1])
state = adam.init(params)


def loss_of(params, x):
    return ((model.apply(params, x) - x[:, :1]) ** 2).mean()


for _ in range(50):
    for start in range(0, len(rows), 64):
        loss, gradients = jax.value_and_grad(loss_of)(params, rows[start : start + 64])
        updates, state = adam.update(gradients, state)
        params = optax.apply_updates(params, updates)
    print(float(loss))
