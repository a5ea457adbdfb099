"""The base class of callbacks that declare their arguments as dataclass fields."""

import keras


class DataclassCallback(keras.callbacks.Callback):
    """Calls Keras's constructor, which a dataclass's generated `__init__` does not."""

    def __post_init__(self) -> None:
        super().__init__()
