"""Training in Keras, as far as every task shares it."""
