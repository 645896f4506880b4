input: [11, 10, 3]
layers:
  - conv2d: {filters: 4, kernel_size: [3, 2], strides: [2, 1], padding: same, activation: relu}
  - depthwise_conv2d: {kernel_size: 3, depth_multiplier: 2, padding: same, activation: silu}
  - max_pooling2d: {pool_size: 2, strides: 1, padding: same}
  - layer_normalization
  - average_pooling2d: {pool_size: 3, strides: 2, padding: same}
  - conv2d: {filters: 3, kernel_size: 2, kernel_regularizer: {l2: 0.01}}
  - batch_normalization: {momentum: 0.9}
  - flatten
  - dropout: {rate: 0.3}
  - dense: {units: 5, activation: softmax}
loss: cross_entropy
optimizer: {name: adadelta, learning_rate: 0.5}
data: {samples: 32}
