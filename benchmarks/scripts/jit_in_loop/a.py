import jax
import jax.numpy as jnp

x = jax.random.normal(jax.random.key(0), (128, 32))
weights = {"first": jnp.ones((32, 64)) / 50, "last": jnp.ones((64, 32)) / 50}


def loss(weights, x):
    return jnp.mean((jnp.tanh(x @ weights["first"]) @ weights["last"] - x) ** 2)


for _ in range(3000):
    value, gradients = jax.jit(jax.value_and_grad(loss))(weights, x)
    weights = jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)
