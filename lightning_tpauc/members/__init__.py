"""The members that are fitted whole, without a Trainer, and the weights that blend all members."""
