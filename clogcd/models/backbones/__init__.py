"""The built-in backbones, one module for each family. Each registers a `BackboneSpec`."""
