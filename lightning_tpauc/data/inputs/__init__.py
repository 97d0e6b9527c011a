"""How raw things become tensors. It is learnt in training, and a checkpoint keeps it as plain data."""
