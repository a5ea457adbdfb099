"""The decoder of each file format. `clogcd.data.images` selects among them."""
