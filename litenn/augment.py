"""Random changes to batches of images, drawn on the device."""

__all__: list[str] = []
