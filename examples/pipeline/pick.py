"""Copies the model and the metrics of the most accurate training run."""

import json
import os
import shutil
import sys
from pathlib import Path


def accuracy(run: Path) -> float:
    return float(json.loads((run / "metrics.json").read_text())["accuracy"])


def main() -> None:
    # The results of a sweep have a folder for each job. A job that failed wrote no metrics.
    sweep = Path(os.environ["STADO_INPUT_DIR"]) / "runs"
    runs = sorted(metrics.parent for metrics in sweep.glob("*/metrics.json"))
    if not runs:
        sys.exit("no training run succeeded")
    best = max(runs, key=accuracy)
    for name in ("model.json", "metrics.json"):
        shutil.copyfile(best / name, name)
    print(f"run {best.name} is the best of {len(runs)}, with an accuracy of {accuracy(best):.3f}")


if __name__ == "__main__":
    main()
