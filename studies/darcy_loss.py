"""The loss that Transolver trains with on Darcy flow."""

from torch import Tensor
from torch.nn.functional import pad

DERIVATIVE_WEIGHT = 0.1


def loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """The relative L2 error, plus a tenth of each derivative's: (batch, 1, s, s) to (batch,)."""
    # The derivatives are of the prediction with its border set to zero.
    inner = pad(predictions[..., 1:-1, 1:-1], (1, 1, 1, 1))
    derivatives = zip(_central_differences(inner), _central_differences(targets), strict=True)
    return _relative(predictions, targets) + DERIVATIVE_WEIGHT * sum(
        _relative(*pair) for pair in derivatives
    )


def _central_differences(fields: Tensor) -> tuple[Tensor, Tensor]:
    """Differences along both axes, with zeros beyond the border.

    They are not divided by the spacing, which cancels in a relative error.
    """
    wide = pad(fields, (1, 1, 1, 1))
    return wide[..., 2:, 1:-1] - wide[..., :-2, 1:-1], wide[..., 1:-1, 2:] - wide[..., 1:-1, :-2]


def _relative(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions - targets).flatten(1).norm(dim=1) / targets.flatten(1).norm(dim=1)
