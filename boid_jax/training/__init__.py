"""Training as a library: specs, weights, batches and callbacks in, weights out. See `loop`."""
