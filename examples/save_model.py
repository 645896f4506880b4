"""Writes saved.keras beside this file: samestep exec jax -- python examples/save_model.py"""

from pathlib import Path

import keras
from keras import layers

model = keras.Sequential(
    [keras.Input((20, 8)), layers.GRU(16), layers.Dense(4, activation="softmax")]
)
model.compile("rmsprop", "sparse_categorical_crossentropy")
model.save(Path(__file__).with_name("saved.keras"))
