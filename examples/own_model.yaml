# A model in Python, with one implementation for each library.
title: An own model on three backends
workloads: [own_model.py]
backends: [torch, jax, keras-tensorflow]
batch_sizes: [64]
explain: 0
