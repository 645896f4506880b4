"""`mlp` and `stacked_lstm`, as a Keras user would write them."""

from itertools import cycle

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
    starts = range(0, len(inputs), batch_size)
    batches = [(inputs[at : at + batch_size], targets[at : at + batch_size]) for at in starts]
    tick = start(lambda: None)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        dataset = tf.data.Dataset.from_tensor_slices((inputs, targets)).batch(batch_size)
        callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: tick())
        dataset = dataset.cache().repeat().prefetch(tf.data.AUTOTUNE)
        model.fit(dataset, shuffle=False, verbose=0, callbacks=[callback])

    def ticking():  # A callback would make JAX wait for each step's loss.
        for number, batch in enumerate(cycle(batches)):
            yield batch
            if number > 8:  # Keras looks at some batches before it trains.
                tick()

    model.fit(ticking(), shuffle=False, verbose=0)
