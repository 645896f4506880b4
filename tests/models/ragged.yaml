input: [7, 3]
lengths: {median: 4}
layers:
  - masking
  - gru: {units: 4, return_sequences: true}
  - bidirectional: {lstm: {units: 3, return_sequences: true, recurrent_regularizer: {l2: 0.01}}}
  - bidirectional: {gru: {units: 2}}
  - batch_normalization
  - dense: {units: 2}
loss: mse
optimizer: {name: adam, learning_rate: 0.003}
data: {samples: 32}
