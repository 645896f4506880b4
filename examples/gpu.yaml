# At which batch size does the GPU overtake the CPU?
title: A small LSTM on the CPU and on the GPU
workloads: [ragged_lstm]
backends: [torch, keras-tensorflow]
batch_sizes: [32, 128, 512, 2048]
devices: [cpu, gpu]
