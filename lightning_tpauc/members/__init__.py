"""The members that are fitted whole, without a Trainer, and the weights that blend all members."""

from lightning_tpauc.members._blending import blend_weights
from lightning_tpauc.members._kinds import fit_member
from lightning_tpauc.members._problem import FoldedProblem, Member
