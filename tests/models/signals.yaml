input: [14, 3]
layers:
  - conv1d: {filters: 4, kernel_size: 4, padding: same, activation: gelu}
  - depthwise_conv1d: {kernel_size: 2, depth_multiplier: 2}
  - max_pooling1d: {pool_size: 2}
  - residual_block: {filters: 8}
  - average_pooling1d: {pool_size: 2, strides: 1}
  - lstm: {units: 4, return_sequences: true}
  - global_max_pooling1d
  - dense: {units: 2, activation: sigmoid}
loss: mse
optimizer: {name: rmsprop, learning_rate: 0.01}
data: {samples: 32}
