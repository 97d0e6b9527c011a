"""What a loss, a metric or a sampler may ask when it is used without the mixin, which would have told it."""

from typing import Any


class Host:
    """Whatever runs them. This one knows nothing, and the package's ``__init__`` puts a better one in its place."""

    def trainer(self) -> Any:
        """Return the Trainer whose loop led to this call, if any."""
        return None

    def shares_out_sampler(self) -> bool:
        """Say whether this call comes from a wrapper that deals a sampler's indices to the processes."""
        return False


current = Host()
