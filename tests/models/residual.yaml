input: [8, 8, 2]
layers:
  - residual_block: {filters: 2}
  - residual_block: {filters: 4, strides: 2}
  - average_pooling2d: {pool_size: 2}
  - global_average_pooling2d
  - dense: {units: 2}
loss: binary_cross_entropy
optimizer: {name: sgd, learning_rate: 0.1, momentum: 0.9}
data: {samples: 32}
