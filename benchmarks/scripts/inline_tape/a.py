import keras
import tensorflow as tf


def main():
    x = tf.random.stateless_normal((2048, 32), (1, 2))
    model = keras.Sequential([keras.layers.Dense(64, activation="relu"), keras.layers.Dense(1)])
    optimizer = keras.optimizers.Adam()
    for _ in range(50):
        for batch in tf.data.Dataset.from_tensor_slices(x).batch(64):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(batch) - batch[:, :1]) ** 2)
            gradients = tape.gradient(loss, model.trainable_weights)
            optimizer.apply(gradients, model.trainable_weights)
        print(float(loss))


main()
