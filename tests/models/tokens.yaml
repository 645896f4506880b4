input: [6]
layers:
  - embedding: {input_dim: 20, output_dim: 8}
  - position_embedding
  - transformer_block: {num_heads: 2, ff_dim: 12, dropout: 0.1, activation: gelu}
  - bidirectional: {gru: {units: 3, return_sequences: true}}
  - global_average_pooling1d
  - dense: {units: 3}
loss: cross_entropy
optimizer: {name: adamw, weight_decay: 0.1}
data: {samples: 32}
