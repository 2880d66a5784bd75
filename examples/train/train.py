"""Trains a small neural network to tell a disc from the ring around it. Needs only Python.

It reads ./data, resumes from ./checkpoints and writes ./outputs, and knows nothing of Stado.
"""

import argparse
import csv
import json
import math
import random
from pathlib import Path

HIDDEN = 8
CHECKPOINT = Path("checkpoints/last.json")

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

    def learn(self, point: Point, label: float, rate: float) -> float:
        activations, predicted = self.forward(point)
        step = rate * (predicted - label)
        for weights, outgoing, h in zip(self.hidden, self.output, activations):
            for i, value in enumerate((*point, 1.0)):
                weights[i] -= step * outgoing * (1 - h * h) * value
        self.output = [w - step * h for w, h in zip(self.output, activations)]
        return -math.log(max(predicted if label else 1 - predicted, 1e-12))


def read_examples() -> list[Example]:
    with open("data/points.csv") as file:
        rows = csv.DictReader(file)
        return [((float(row["x"]), float(row["y"])), float(row["inside"])) for row in rows]


def save(path: Path, network: Network, **more: float) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps({"hidden": network.hidden, "output": network.output, **more}))
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--epochs", type=int, default=30)
    arguments = parser.parse_args()
    examples = read_examples()
    training, held_out = examples[:400], examples[400:]

    network, done = Network(random.Random(0)), 0
    if CHECKPOINT.exists():
        state = json.loads(CHECKPOINT.read_text())
        network.hidden, network.output, done = state["hidden"], state["output"], state["epoch"]
        print(f"resuming after epoch {done}")

    for epoch in range(done + 1, arguments.epochs + 1):
        loss = sum(network.learn(*example, arguments.lr) for example in training) / len(training)
        if epoch % 10 == 0:
            save(CHECKPOINT, network, epoch=epoch)
            print(f"epoch {epoch}: loss {loss:.3f}")

    right = sum(round(network.forward(point)[1]) == label for point, label in held_out)
    accuracy = right / len(held_out)
    print(f"held-out accuracy {accuracy:.3f}")
    save(Path("outputs/model.json"), network, accuracy=accuracy)


if __name__ == "__main__":
    main()
