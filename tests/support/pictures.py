from matplotlib.figure import Figure


def leave_pictures_blank(patch):
    """Replace the pictures of a run by empty ones, through ``patch(module, name, value)``."""
    from lightning_tpauc.callbacks import _outputs
    from lightning_tpauc.reporting import _html

    for module, name in (
        (_outputs, "snapshot_figure"),
        (_outputs, "hardest_figure"),
        (_html, "snapshot_figure"),
        (_html, "roc_figure"),
        (_html, "points_figure"),
        (_html, "labels_figure"),
        (_html, "reliability_figure"),
    ):
        patch(module, name, lambda *_, **__: Figure(figsize=(0.1, 0.1)))
