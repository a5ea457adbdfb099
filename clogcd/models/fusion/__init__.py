"""Faster equivalents of Keras's built-in layers under TensorFlow."""
