"""Pretrained networks that encoders build on."""
