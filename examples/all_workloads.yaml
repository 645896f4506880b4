# Every workload on every backend, for parity and a first idea of the times. No ratios.
title: Eight workloads on six backends
workloads: [stacked_lstm, mnist_cnn, seq2one_lstm, pinn, mlp, ragged_lstm, resnet, transformer]
backends: [torch, tensorflow, jax, keras-torch, keras-tensorflow, keras-jax]
batch_sizes: null # each workload's own
head_to_head: {min_rounds: 0}
