"""Fits a logistic regression to the prepared points, and writes model.json and metrics.json."""

import argparse
import csv
import json
import math
import os
from pathlib import Path

EPOCHS = 40

Example = tuple[list[float], float]


def read_examples(path: Path, degree: int) -> list[Example]:
    """Each point's features are 1 and the powers of x and y up to `degree`."""
    examples: list[Example] = []
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            powers = [float(row[axis]) ** n for axis in "xy" for n in range(1, degree + 1)]
            examples.append(([1.0, *powers], float(row["inside"])))
    return examples


def predict(weights: list[float], features: list[float]) -> float:
    logit = sum(weight * feature for weight, feature in zip(weights, features))
    return (1 + math.tanh(logit / 2)) / 2


def fit(examples: list[Example], rate: float) -> list[float]:
    weights = [0.0] * len(examples[0][0])
    for _ in range(EPOCHS):
        for features, label in examples:
            step = rate * (predict(weights, features) - label)
            weights = [weight - step * feature for weight, feature in zip(weights, features)]
    return weights


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--degree", type=int, required=True)
    arguments = parser.parse_args()

    # The results of a single job are at the top of the input.
    data = Path(os.environ["STADO_INPUT_DIR"]) / "data"
    weights = fit(read_examples(data / "train.csv", arguments.degree), arguments.lr)
    held_out = read_examples(data / "validation.csv", arguments.degree)
    correct = sum(round(predict(weights, features)) == label for features, label in held_out)

    metrics = {"lr": arguments.lr, "degree": arguments.degree, "accuracy": correct / len(held_out)}
    Path("model.json").write_text(json.dumps({"degree": arguments.degree, "weights": weights}))
    Path("metrics.json").write_text(json.dumps(metrics))
    print(metrics)


if __name__ == "__main__":
    main()
