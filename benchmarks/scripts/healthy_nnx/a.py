import numpy as np
import optax
from flax import nnx

rows = np.random.default_rng(0).normal(size=(16, 512, 256)).astype("float32")
rngs = nnx.Rngs(0)
model = nnx.Sequential(nnx.Linear(256, 512, rngs=rngs), nnx.relu, nnx.Linear(512, 256, rngs=rngs))
optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)


@nnx.jit
def train(model, optimizer, x):
    loss, gradients = nnx.value_and_grad(lambda model: ((model(x) - x) ** 2).mean())(model)
    optimizer.update(model, gradients)
    return loss


for _ in range(100):
    for batch in rows:
        loss = train(model, optimizer, batch)
    print(float(loss))
