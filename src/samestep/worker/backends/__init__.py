"""One module per way of training. Each offers what `protocol.Backend` lists."""
