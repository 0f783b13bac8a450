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

    def chosen(self, names: tuple[str, ...], values: np.ndarray) -> np.ndarray:
        """Its inputs, from columns with these names."""
        return values if names == self.inputs else values[:, [*map(names.index, self.inputs)]]

    def standardised(self, names: tuple[str, ...], values: np.ndarray) -> np.ndarray:
        values = np.subtract(self.chosen(names, values), self.mean, order="C")
        return np.divide(values, self.spread, out=values)

    def for_raw_values(self, *others: "Network") -> "Network":
        """One that standardises by itself: its own inputs, and then those of the `others`.

        It is in float64, so that the other rows have no bearing on a row's result.
        """
        mean = np.concatenate([own.mean for own in (self, *others)])
        spread = np.concatenate([own.spread for own in (self, *others)])
        first, bias, *rest = (layer.astype(np.float64) for layer in self.layers)
        first /= spread[:, None]
        bias -= np.einsum("i,ij->j", mean, first)
        inputs = tuple(name for own in (self, *others) for name in own.inputs)
        return Network(inputs, mean * 0, spread / spread, [first, bias, *rest])

    def __call__(self, own: np.ndarray, shared: np.ndarray, at: np.ndarray) -> np.ndarray:
        """For each column of `own`, followed by column `at` of `shared`. Each row is an input."""
        found, x = np.zeros(len(at)), np.zeros((len(self.inputs), _CACHED_ROWS))
        for start in range(0, len(at), _CACHED_ROWS):
            some = slice(start, start + (count := len(at[start : start + _CACHED_ROWS])))
            x[: len(own), :count], x[len(own) :, :count] = own[:, some], shared.take(at[some], 1)
            blocks = x.reshape(len(x), -1, _ROWS)[:, : -(-count // _ROWS)].transpose(1, 2, 0)
            found[some] = self.activations(blocks)[-1].ravel()[:count]
        return found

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
