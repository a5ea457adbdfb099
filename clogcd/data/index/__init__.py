"""Lists a data set's images with their labels and splits, before any is decoded."""
