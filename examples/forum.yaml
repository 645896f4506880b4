# The reference study: reports from public forums, each put to the test.
# On a machine with a GPU, the claims about GPUs get their verdicts too.
title: "Why is it slower? Six forum reports, put to the test"
devices: [cpu, gpu]
batch_sizes: null # each workload has that of its report
explain: all
backends: [keras-tensorflow, keras-torch, keras-jax, torch, tensorflow, jax]
head_to_head: {budget_seconds: 30, min_rounds: 4}

# Each runs on the backends of its report. The first is the one that was said to be faster.
workloads:
  - workload: stacked_lstm
    backends: [keras-tensorflow, keras-torch]
    target: {loss: 0.03, seconds: 40} # the noise in the labels leaves about 0.024
  - workload: mnist_cnn
    data: {name: fashion_mnist, samples: 20000}
    feed: loader
    backends: [keras-tensorflow, torch]
  - workload: mlp
    data: fashion_mnist
    feed: loader
    backends: [tensorflow, torch]
    target: {accuracy: 0.84, seconds: 10}
  - {workload: seq2one_lstm, backends: [torch, jax]}
  - {name: every_step_lstm, workload: seq2one_lstm, every_step: true, backends: [torch]}
  - {workload: pinn, backends: [tensorflow, torch]}
  - {workload: ragged_lstm, backends: [keras-tensorflow, torch]}

chapters:
  - title: A Keras LSTM is ten times slower on torch than on TensorFlow
    workload: stacked_lstm
    reported: >-
      On a GPU, an epoch took over 20 minutes with Keras 3.4.1 on torch 2.3.1, and 2 minutes with
      TensorFlow 2.10. The slow run took a tenth of the memory and kept the card 3% busy, against
      30%. A batch 16 times as large closed the gap. The input had 400 steps of 14 features, and
      has 50 of 16 here.
    claims:
      - says: On a GPU, Keras on torch is at least 5 times slower.
        of: {backend: keras-torch, device: gpu}
        over: {backend: keras-tensorflow, device: gpu}
        at_least: 5
      - says: On a GPU, Keras on torch has no cuDNN kernel for the LSTM.
        measure: rnn_kernel
        of: {backend: keras-torch, device: gpu}
        equals: stepwise
      - says: On a CPU too, the missing fused kernel makes it slow.
        of: keras-torch
        over: {backend: keras-torch, rnn: fused}
        at_least: 1.5
      - says: Batch size means something else on torch.
        measure: rows_per_step
        of: {backend: keras-torch, feed: loader}
        other_than: 32
      - says: Batch size means something else on TensorFlow.
        measure: rows_per_step
        of: {backend: keras-tensorflow, feed: loader}
        other_than: 32
      - says: Batch size means something else on JAX.
        measure: rows_per_step
        of: {backend: keras-jax, feed: loader}
        other_than: 32
      - says: With a 16 times larger batch, torch keeps up with TensorFlow at the small one.
        of: {backend: keras-torch, batch_size: 512}
        over: keras-tensorflow
        at_most: 1.25
      - says: The larger batch harms training, in that it needs more samples.
        measure: samples_to_target
        of: {backend: keras-torch, batch_size: 512}
        over: keras-torch
        at_least: 1.5
      - says: The larger batch still reaches the same loss sooner.
        measure: seconds_to_target
        of: {backend: keras-torch, batch_size: 512}
        over: keras-torch
        at_most: 1

  - title: The MNIST tutorial's network is twice as slow in PyTorch as in Keras
    workload: mnist_cnn
    reported: >-
      An epoch took 9 to 10 s in PyTorch and 4 to 5 s in Keras. The DataLoader had one worker and
      converted each image; here it only fetches each. Nobody noticed that Adadelta's default rate
      is 0.001 in Keras and 1.0 in torch; here both have 1.0.
    claims:
      - {says: PyTorch is at least 1.5 times slower., of: torch, over: keras-tensorflow, at_least: 1.5}
      - says: On a GPU, PyTorch is at least 1.5 times slower.
        of: {backend: torch, device: gpu}
        over: {backend: keras-tensorflow, device: gpu}
        at_least: 1.5
      - {says: The DataLoader takes much of the step., measure: input_share, of: torch, at_least: 0.25}
      - says: Keras prefetches and the DataLoader doesn't, and that matters.
        of: torch
        over: {backend: torch, workers: 1}
        at_least: 1.3
      - says: On a GPU, the DataLoader takes much of the step.
        measure: input_share
        of: {backend: torch, device: gpu}
        at_least: 0.25

  - title: A small MLP is three times slower in PyTorch than in TensorFlow
    workload: mlp
    reported: >-
      PyTorch took 47 s and TensorFlow 17 s. Without its DataLoader, PyTorch took 10 s. Here the
      DataLoader fetches each sample from a tensor, and applies no transform.
    claims:
      - {says: PyTorch is at least twice as slow., of: torch, over: tensorflow, at_least: 2}
      - {says: The DataLoader takes much of the step., measure: input_share, of: torch, at_least: 0.2}
      - says: Loading sample by sample is a cause.
        of: torch
        over: {backend: torch, loading: resident}
        at_least: 1.15

  - title: An LSTM is four times slower in Flux than in PyTorch
    workload: seq2one_lstm
    reported: >-
      On a GPU Flux took 2 s and PyTorch 0.5 s, until the author saw that one loss covered every
      step and the other only the last; then Flux took 0.63 s. On a CPU it took 23 to 30 s against
      12 s, half of it in garbage collection, and the order flipped below batch 256. samestep has
      no Julia backend, and Flux could not be installed for this study, so the explanations are
      tested on torch and JAX.
    claims:
      - says: Flux is slower than PyTorch, and the order flips below batch 256.
        untestable: Flux is not among the backends.
      - says: A head and a loss on every step make a step much slower.
        of: {backend: torch, workload: every_step_lstm}
        over: torch
        at_least: 1.5
      - says: On a GPU, a head and a loss on every step make a step much slower.
        of: {backend: torch, workload: every_step_lstm, device: gpu}
        over: {backend: torch, device: gpu}
        at_least: 1.5
      - says: Compiling would distort a timing of 2 s that included it.
        measure: first_step_s
        of: jax
        at_least: 0.5
      - {says: Garbage collection takes much of the step., measure: gc_share, of: torch, at_least: 0.1}
      - says: Allocation is a cause.
        of: torch
        over: {backend: torch, allocator: keep}
        at_least: 1.2
      - says: Threads matter, in that one thread is slower than all.
        of: {backend: torch, threads: 1}
        over: torch
        at_least: 1.2
      - says: The BLAS library matters.
        untestable: Each framework's wheel has one library, and no setting swaps it.

  - title: A physics-informed network is forty times slower in PyTorch
    workload: pinn
    reported: >-
      On a CPU, PyTorch took over 40 minutes and TensorFlow one. It was never explained, and the
      sizes weren't given.
    claims:
      - {says: PyTorch is at least 10 times slower., of: torch, over: tensorflow, at_least: 10}
      - says: Eager execution is much slower than a graph, within TensorFlow.
        of: {backend: tensorflow, compile: false}
        over: tensorflow
        at_least: 2
      - says: retain_graph makes a step slower.
        of: {backend: torch, retain_graph: true}
        over: torch
        at_least: 1.5
      - says: With retain_graph, memory grows with each step.
        measure: growth_kb_per_step
        of: {backend: torch, retain_graph: true}
        at_least: 50

  - title: An LSTM on sequences of many lengths is slower on a GPU than on a CPU
    workload: ragged_lstm
    reported: >-
      At batch 128 an epoch took 869 s on the GPU and 252 s on the CPU. At batch 512 it took 208 s
      and 283 s. The lengths weren't given; here their median is 20 and their limit 100.
    claims:
      - says: At batch 128 the GPU is slower than the CPU.
        of: {backend: keras-tensorflow, device: gpu}
        over: keras-tensorflow
        at_least: 1
      - says: At batch 512 the GPU is the faster one.
        of: {backend: keras-tensorflow, device: gpu, batch_size: 512}
        over: {backend: keras-tensorflow, batch_size: 512}
        at_most: 1
      - says: On a GPU, the mask switches the fused kernel off.
        measure: rnn_kernel
        of: {backend: keras-tensorflow, device: gpu}
        equals: stepwise
      - says: On the CPU, batch 512 gains nothing over batch 128.
        of: {backend: keras-tensorflow, batch_size: 512}
        over: keras-tensorflow
        at_least: 0.9
      - says: Padding wastes much of the step.
        of: keras-tensorflow
        over: {backend: keras-tensorflow, padding: bucket}
        at_least: 1.5
      - says: In torch on a CPU, packing the sequences switches the fused kernel off.
        measure: rnn_kernel
        of: torch
        equals: stepwise
