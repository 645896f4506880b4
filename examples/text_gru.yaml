# A workload file. Layer and argument names are Keras's, in snake case.
description: A bidirectional GRU that gives a text one of two labels.
input: [40]
layers:
  - embedding: {input_dim: 2000, output_dim: 32}
  - conv1d: {filters: 32, kernel_size: 3, padding: same, activation: relu}
  - max_pooling1d: {pool_size: 2}
  - bidirectional: {gru: {units: 32}}
  - dense: {units: 1}
loss: binary_cross_entropy
optimizer: {name: rmsprop, learning_rate: 0.001}
