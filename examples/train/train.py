"""Trains a small neural network to tell a disc from the ring around it. Needs only Python.

    stado run -- python3 train.py
"""

import json
import math
import os
import random
import sys
from pathlib import Path

HIDDEN = 8
EPOCHS = 30
LEARNING_RATE = 0.1

Point = tuple[float, float]
Example = tuple[Point, float]


class Network:
    def __init__(self, rng: random.Random) -> None:
        self.hidden = [[rng.gauss(0, 1) for _ in range(3)] for _ in range(HIDDEN)]
        self.output = [rng.gauss(0, 0.5) for _ in range(HIDDEN + 1)]

    def forward(self, point: Point) -> tuple[list[float], float]:
        x, y = point
        activations = [math.tanh(a * x + b * y + c) for a, b, c in self.hidden] + [1.0]
        logit = sum(w * h for w, h in zip(self.output, activations))
        return activations, 1 / (1 + math.exp(-logit))

    def learn(self, point: Point, label: float) -> float:
        activations, predicted = self.forward(point)
        step = LEARNING_RATE * (predicted - label)
        for weights, outgoing, h in zip(self.hidden, self.output, activations):
            for i, value in enumerate((*point, 1.0)):
                weights[i] -= step * outgoing * (1 - h * h) * value
        self.output = [w - step * h for w, h in zip(self.output, activations)]
        return -math.log(max(predicted if label else 1 - predicted, 1e-12))


def examples(rng: random.Random, count: int) -> list[Example]:
    points = [(rng.uniform(-1, 1), rng.uniform(-1, 1)) for _ in range(count)]
    return [(point, float(math.hypot(*point) < 0.75)) for point in points]


def main() -> int:
    rng = random.Random(int(os.environ.get("STADO_INDEX", "0")))
    network, training, held_out = Network(rng), examples(rng, 600), examples(rng, 200)
    for epoch in range(1, EPOCHS + 1):
        loss = sum(network.learn(*example) for example in training) / len(training)
        if epoch % 5 == 0:
            print(f"epoch {epoch}: loss {loss:.3f}")

    right = sum(round(network.forward(point)[1]) == label for point, label in held_out)
    accuracy = right / len(held_out)
    print(f"held-out accuracy {accuracy:.3f}")
    model = {"hidden": network.hidden, "output": network.output, "accuracy": accuracy}
    Path(os.environ.get("STADO_OUTPUT_DIR", "."), "model.json").write_text(json.dumps(model))
    return 0 if accuracy >= float(os.environ.get("TARGET_ACCURACY", "0.9")) else 3


if __name__ == "__main__":
    sys.exit(main())
