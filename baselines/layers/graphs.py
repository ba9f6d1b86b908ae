"""The graph convolution of GNO and MGNO: (Cv)ᵢ = Wvᵢ + b + mean over neighbours j of κ(j, i) vⱼ.

κ is a perceptron from the features of the sender j and the receiver i to a width × width matrix.
It does not depend on v, so both forms evaluate it once and return C as a function to apply often.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .factored import with_ones
from .moments import moments
from .network import perceptron

Convolve = Callable[[Tensor], Tensor]

FAST_FORM = "neighbour moments in place of per-edge matrices"
OFFSETS_NOTE = "The kernel reads an edge's scaled offset in place of the sender's coordinate."


class GraphConvolution(nn.Module):
    """The weights of C. `matrices` is κ's last layer, (hidden + 1, input, output), bias last.

    A node's last `dimension` features are its coordinates. Given `reach`, the length of the longest
    edge, κ reads (xⱼ − xᵢ) / reach in place of xⱼ. It can express the same functions either way,
    but from two nearly equal coordinates a narrow κ is very slow to learn left from right.
    """

    def __init__(
        self,
        features: int,
        hidden_sizes: Sequence[int],
        width: int,
        reach: float | None,
        dimension: int = 1,
    ) -> None:
        super().__init__()
        self.reach, self.dimension = reach, dimension
        self.pointwise = nn.Linear(width, width)
        self.hidden = perceptron([2 * features, *hidden_sizes]).append(nn.ReLU())
        for layer in self.hidden:
            if isinstance(layer, nn.ReLU):
                layer.inplace = True
        bound = hidden_sizes[-1] ** -0.5  # As for any other affine map.
        self.matrices = nn.Parameter(
            torch.empty(hidden_sizes[-1] + 1, width, width).uniform_(-bound, bound)
        )

    def basis(self, sending: Tensor, receiving: Tensor) -> Tensor:
        """κ's last hidden vector, (pairs, hidden), from the features at the two ends."""
        sending, receiving = torch.broadcast_tensors(sending, receiving)
        values, place = sending[..., : -self.dimension], sending[..., -self.dimension :]
        if self.reach is not None:
            place = (place - receiving[..., -self.dimension :]) / self.reach
        return self.hidden(torch.cat([values, place, receiving], dim=-1).flatten(0, -2))

    def on_edges(self, features: Tensor, senders: Tensor, receivers: Tensor) -> Convolve:
        """C on (nodes, batch, width), with a matrix for each edge.

        `features` is (nodes, batch, features), and `senders` and `receivers` are (edges,).
        """
        basis = with_ones(self.basis(features[senders], features[receivers]))
        matrices = (basis @ self.matrices.flatten(1)).unflatten(1, self.matrices.shape[1:])
        degrees = features.new_zeros(len(features))
        degrees.index_add_(0, receivers, features.new_ones(len(receivers)))

        def convolve(hidden: Tensor) -> Tensor:
            sent = hidden.index_select(0, senders)
            messages = torch.bmm(sent.flatten(0, 1)[:, None], matrices).view_as(sent)
            totals = torch.zeros_like(hidden).index_add(0, receivers, messages.to(hidden.dtype))
            return self.pointwise(hidden) + totals / degrees[:, None, None]

        return convolve

    def on_tiles(self, features: Tensor, edges: Tensor, gather: Convolve) -> Convolve:
        """C on (tiles, receivers, width), without a matrix for each edge.

        A tile is a set of nodes with a shared list of possible senders, whose values `gather`
        picks: (tiles, receivers, channels) to (tiles, senders, channels). `edges` counts the edges
        of each pair, (tiles, senders, receivers), so no shape depends on which are linked.

        κ's last layer is linear, so it can act once for each node, on the neighbours' mean of
        (κ's last hidden vector) ⊗ v.
        """
        shares = (edges / edges.sum(1, keepdim=True)).view(-1, 1)
        basis = self.basis(gather(features)[:, :, None], features[:, None])
        basis = torch.cat([basis * shares, shares], dim=1).view(*edges.shape[:2], -1)
        # In these layouts oneDNN takes the thin products twice as fast.
        transposed = basis.detach().mT.contiguous()
        matrices = self.matrices.flatten(0, 1).T.contiguous()

        def convolve(hidden: Tensor) -> Tensor:
            flat = hidden.flatten(0, 1)
            means = moments(basis, gather(hidden), transposed).view(len(flat), -1)
            return (means @ matrices.T).add_(self.pointwise(flat)).view_as(hidden)

        return convolve
