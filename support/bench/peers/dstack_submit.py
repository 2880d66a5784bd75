"""Submits JOBS tasks through dstack's API, and prints the time at which the first was begun."""

import sys
from datetime import datetime, timezone

from dstack.api import GPU, Client, Resources, Task


def main(jobs: int) -> None:
    client = Client.from_config()
    task = Task(commands=["true"], resources=Resources(gpu=GPU(memory="24GB")))
    print(datetime.now(timezone.utc).isoformat())
    for _ in range(jobs):
        client.runs.apply_configuration(task, reserve_ports=False)


if __name__ == "__main__":
    main(int(sys.argv[1]))
