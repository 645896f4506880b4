# One framework against itself, with one setting changed at a time, on a model from a file.
title: What the settings of a torch loop cost
workloads: [text_gru.yaml]
backends:
  - torch
  - {name: one-thread, backend: torch, threads: 1}
  - {name: data-loader, backend: torch, feed: loader}
batch_sizes: [32]
