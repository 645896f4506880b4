# A saved Keras model (see save_model.py). Its layers are ours, so native backends run it too.
title: A saved Keras model
workloads: [saved.keras]
backends: [keras-jax, torch]
batch_sizes: [32]
explain: 0
