input: [7, 7, 1]
layers:
  - depthwise_conv2d: {kernel_size: 2, strides: 2, padding: same, depth_multiplier: 3}
  - max_pooling2d
  - global_max_pooling2d
  - activation: {activation: tanh}
  - dense: {units: 2, use_bias: false}
loss: mse
optimizer: sgd
data: {samples: 32}
