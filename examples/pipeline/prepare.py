"""Makes up points in a disc and in the ring around it, and splits them into two CSV files."""

import csv
import math
import random

SPLITS = {"train.csv": 400, "validation.csv": 200}
DISC_RADIUS = 0.75


def main() -> None:
    rng = random.Random(0)
    for name, count in SPLITS.items():
        with open(name, "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["x", "y", "inside"])
            for _ in range(count):
                x, y = rng.uniform(-1, 1), rng.uniform(-1, 1)
                writer.writerow([x, y, int(math.hypot(x, y) < DISC_RADIUS)])
        print(f"wrote {count} points to {name}")


if __name__ == "__main__":
    main()
