# Real data, found on disk or downloaded.
title: A small CNN on Fashion-MNIST
workloads:
  - {workload: mnist_cnn, data: fashion_mnist}
backends: [torch, keras-tensorflow]
batch_sizes: [64]
feed: loader
