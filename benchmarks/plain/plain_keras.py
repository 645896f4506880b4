"""`mlp` and `stacked_lstm`, as a Keras user would write them."""

import keras
from keras import layers


def make(recurrent):
    if not recurrent:
        hidden = [layers.Flatten(), layers.Dense(128, activation="relu"), layers.Dense(10)]
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return keras.Sequential([keras.Input((28, 28)), *hidden]), loss
    l2 = dict.fromkeys(("kernel_regularizer", "recurrent_regularizer"), keras.regularizers.L2(1e-5))
    lstms = [layers.LSTM(80, return_sequences=True, **l2), layers.LSTM(80, **l2)]
    head = [layers.Dense(40), layers.Dense(40), layers.Dense(1)]
    return keras.Sequential([keras.Input((50, 16)), *lstms, *head]), keras.losses.MeanSquaredError()


def train(inputs, targets, batch_size, recurrent, start):
    model, loss = make(recurrent)
    model.compile("adam", loss)
    tick = start(lambda: None)  # Keras waits for the loss before it calls a callback.
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: tick())
    model.fit(inputs, targets, batch_size, 10**6, verbose=0, callbacks=[callback], shuffle=False)
