import keras
import numpy as np
import tensorflow as tf

rows = np.random.default_rng(0).normal(size=(4096, 64)).astype("float32")


def scale(row):
    return (row - np.median(row)) / row.std()


def prepare(row):
    return tf.ensure_shape(tf.numpy_function(scale, [row], tf.float32), [64]), row[:1]


data = tf.data.Dataset.from_tensor_slices(rows).map(prepare).batch(64)
model = keras.Sequential([keras.layers.Dense(64, activation="relu"), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(data, epochs=30, verbose=0)
