"""Whether wandb has a login, found without the network and without a prompt."""

import netrc
import os
from urllib.parse import urlsplit


def has_wandb_login() -> bool:
    """Look where wandb keeps credentials: the environment, and the netrc file that ``wandb login`` writes."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    import wandb

    host = urlsplit(wandb.setup().settings.base_url).netloc
    windows_file = os.path.expanduser("~/_netrc") if os.name == "nt" else None  # noqa: PTH111
    try:
        return host in netrc.netrc(os.environ.get("NETRC") or windows_file).hosts
    except (OSError, netrc.NetrcParseError):
        return False
