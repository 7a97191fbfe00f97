"""Files of tensors, and checkpoints."""
