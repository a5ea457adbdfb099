"""One TOML file for each named data set, read by `clogcd.data.manifests`."""
