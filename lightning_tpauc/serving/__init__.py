"""The stored model, and the way from raw inputs to its scores and decisions. No Trainer and no config file."""
