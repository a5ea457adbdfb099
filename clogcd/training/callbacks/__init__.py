"""The trainer's Keras callbacks, one for each concern. They share a `TrainerState`."""
