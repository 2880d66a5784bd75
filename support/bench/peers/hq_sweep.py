"""Runs JOBS trivial tasks on CORES cores, and prints the seconds from the submit to their end."""

import sys
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def main(jobs: int, cores: int) -> None:
    with LocalCluster(worker_config=WorkerConfig(cores=cores)) as cluster:
        client, job = cluster.client(), Job()
        for _ in range(jobs):
            job.program(["sh", "-c", "true"], stdout=None, stderr=None)
        started = time.monotonic()
        client.wait_for_jobs([client.submit(job)])
        print(f"\n{time.monotonic() - started}")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
