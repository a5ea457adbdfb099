"""Class decomposition: embeds images, and clusters each class into sub-classes."""
