"""A trained model at work: compiled programs, the choice of an order, and the model folder."""
