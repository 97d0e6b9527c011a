"""A linear model on the words, and the pairs of words, of a text."""

from torch import Tensor

from lightning_tpauc.models._fitted import Fitted

# Kinds of input, beside 0 for a number, 1 for a flag and a count of codes. They follow all other inputs, in this order.
ENCODED = -1  # one of a frozen encoder's features
TERM = -2  # the first half of these holds the numbers of a text's terms, and the second their weights


class Terms(Fitted):
    """Adds up each term's weight in the text times its coefficient.

    Attributes:
        columns: The inputs of the kind ``TERM``.
        coefficients: Those of each term for each label.
        bias: What each label starts from.
    """

    columns: Tensor
    coefficients: Tensor
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        terms, weights = features.index_select(1, self.columns).chunk(2, 1)
        return (weights[:, None] @ self.coefficients[terms.long()])[:, 0] + self.bias
