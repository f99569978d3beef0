"""From tokens to an `Encoded` paragraph: sentence encoders, then paragraph encoders."""
