"""The trainer, its callbacks, the data loader, optimizers and checkpoints."""
