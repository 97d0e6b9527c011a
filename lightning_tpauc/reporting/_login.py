"""Whether wandb has a login."""


def has_wandb_login() -> bool:
    """Ask wandb, which knows every place that it keeps a key in. It never prompts."""
    import wandb

    return wandb.login(verify=False, prompt=False)
