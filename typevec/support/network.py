"""A small network of ReLU layers with one output, in NumPy."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

# A product of so few rows runs on the caller's thread. BLAS's own threads would spin on the cores
# that the model needs.
_ROWS, _CACHED_ROWS = 32, 512
_DECAY = 1.2


@dataclass(frozen=True)
class Network:
    """`inputs` names the columns of which it knows the `mean` and `spread`. Others may follow those.

    `layers` has a matrix and a bias in turn.
    """

    inputs: tuple[str, ...]
    mean: np.ndarray
    spread: np.ndarray
    layers: list[np.ndarray]

    @classmethod
    def new(
        cls,
        inputs: tuple[str, ...],
        sample: np.ndarray,
        widths: list[int],
        random: np.random.Generator,
    ) -> "Network":
        layers = []
        for before, after in pairwise([*widths, 1]):
            scale = np.float32((0.1 if after == 1 else 1) / np.sqrt(before))
            layers.append(random.standard_normal((before, after), np.float32) * scale)
            layers.append(np.zeros(after, np.float32))
        layers[0][len(inputs) :] *= 0.1
        return cls(inputs, sample.mean(axis=0), sample.std(axis=0) + np.float32(0.15), layers)

    def standardised(self, names: tuple[str, ...], values: np.ndarray) -> np.ndarray:
        if names != self.inputs:
            values = values[:, [*map(names.index, self.inputs)]]
        values = np.subtract(values, self.mean, order="C")
        return np.divide(values, self.spread, out=values)

    def __call__(self, *columns: np.ndarray) -> np.ndarray:
        """In float64, so that the other rows have no bearing on a row's result."""
        found, width = [np.zeros(0)], len(self.layers[0])
        for at in range(0, len(columns[0]), _CACHED_ROWS):
            block = [own[at : at + _CACHED_ROWS] for own in columns]
            x = np.zeros((-(-len(block[0]) // _ROWS) * _ROWS, width))
            np.concatenate(block, axis=1, out=x[: len(block[0])])
            found.append(self.activations(x.reshape(-1, _ROWS, width))[-1].ravel()[: len(block[0])])
        return np.concatenate(found)

    def activations(self, x: np.ndarray) -> list[np.ndarray]:
        """Each layer's input, and last the output."""
        found = [x]
        for at in range(0, len(self.layers), 2):
            x = x @ self.layers[at].astype(x.dtype, copy=False)
            x += self.layers[at + 1]
            found.append(np.maximum(x, 0, out=x) if at + 2 < len(self.layers) else x[..., 0])
        return found


class AdamW:
    """Changes a network's layers in place."""

    def __init__(self, network: Network) -> None:
        self._layers, self._steps = network.layers, 0
        self._moments = [np.zeros((2, *layer.shape), np.float32) for layer in network.layers]

    def step(self, activations: list[np.ndarray], slopes: np.ndarray, rate: float) -> None:
        """`slopes` are those of the loss, by each row's output."""
        layers, back = self._layers, slopes[:, None].astype(np.float32)
        self._steps += 1
        for number in range(len(layers) - 2, -1, -2):
            x = activations[number // 2]
            gradients = x.T @ back, back.sum(axis=0)
            back = (back @ layers[number].T) * (x > 0) if number else back
            for at, gradient in enumerate(gradients, number):
                mean, square = self._moments[at]
                mean += 0.1 * (gradient - mean)
                square += max(0.01, 1 / self._steps) * (gradient**2 - square)
                decay = _DECAY * layers[at] * (at == number)
                layers[at] -= rate * (mean / np.sqrt(square + 1e-4) + decay)
