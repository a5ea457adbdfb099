"""Detection of images that are the same exposure: an index proposes pairs, and their aligned textures confirm them."""
