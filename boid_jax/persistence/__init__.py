"""Models on disk: our own model folder, and pretrained encoders."""
