"""A trained model at work: from a paragraph's tokens to its ranked orders."""
