# The study that `make run` measures. docs/configuration.md lists every key.
workloads: [mlp, pinn] # built-in names, or paths of .yaml, .py or .keras files
backends: # a name, or settings: {name: compiled, backend: torch, compile: true}
  - torch # the first one is the baseline, unless `baseline` names another
  - tensorflow
  - jax
  - keras-torch
  - keras-tensorflow
  - keras-jax
batch_sizes: [16, 64]
devices: [cpu] # add gpu; an absent device gives `skipped` rows
runtime: auto # auto | docker | podman | apptainer | venv
base_image: python:3.12-slim-bookworm
explain: 1 # how many of the largest gaps to explain: 0, a number, or all
