import tensorflow as tf

x, y = tf.random.normal((128, 32), seed=1), tf.random.normal((128, 1), seed=2)
weights = [tf.Variable(tf.ones((32, 64)) / 50), tf.Variable(tf.ones((64, 1)) / 50)]


@tf.function
def update(x, y, rate):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((tf.tanh(x @ weights[0]) @ weights[1] - y) ** 2)
    for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=False):
        weight.assign_sub(rate * gradient)
    return loss


for step in range(3000):
    update(x, y, 0.1 / (1 + step))
