# Two releases of Keras. The older one is locked into locks/ on first use.
title: Keras 3.4 beside today's
environments:
  old: {requirements: [keras==3.4.1]}
workloads: [mlp]
backends:
  - keras-torch
  - {name: keras-3.4, backend: keras-torch, environment: old}
batch_sizes: [64]
explain: 0
