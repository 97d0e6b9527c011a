"""Pictures, pages and wandb charts. They are reached through the callbacks and the CLI, and are not public."""
