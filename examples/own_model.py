"""A convolution with a gated head, which no layer list can say."""

WORKLOAD = {"input": [16, 16, 1], "loss": "cross_entropy", "optimizer": "adam", "batch_size": 64}


def torch_model():
    from torch import nn

    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.hidden = nn.Conv2d(1, 8, 3), nn.Linear(8 * 14 * 14, 64)
            self.dropout, self.head = nn.Dropout(0.1), nn.Linear(32, 10)

        def forward(self, images):
            hidden = self.hidden(self.conv(images).tanh().flatten(1))
            return self.head(self.dropout(nn.functional.glu(hidden)))

    return Gated()


def keras_model():
    import keras
    from keras import layers

    images = keras.Input((16, 16, 1))
    hidden = layers.Dense(64)(layers.Flatten()(layers.Conv2D(8, 3, activation="tanh")(images)))
    gated = hidden[:, :32] * keras.ops.sigmoid(hidden[:, 32:])
    return keras.Model(images, layers.Dense(10)(layers.Dropout(0.1)(gated)))


def jax_model():
    import flax.linen as nn

    class Gated(nn.Module):
        @nn.compact
        def __call__(self, images, training):
            features = nn.tanh(nn.Conv(8, (3, 3), padding="VALID")(images))
            gated = nn.glu(nn.Dense(64)(features.reshape(len(images), -1)))
            return nn.Dense(10)(nn.Dropout(0.1, deterministic=not training)(gated))

    return Gated()
