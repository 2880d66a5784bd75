"""Writes corpus/0.txt to corpus/3.txt, a sentence a line. Run it once, before the job."""

import itertools
from pathlib import Path

SHARDS = 4
SUBJECTS = ["A heron", "The ferry", "An old tram", "The night train", "A fox", "The postman"]
VERBS = ["waits at", "hurries past", "circles", "returns to", "stops beside", "slips away from"]
PLACES = ["the harbour", "the market", "a frozen lake", "the old mill", "the station", "a meadow"]
TIMES = ["at dawn", "in the rain", "every winter", "after midnight", "on Sundays", "in thick fog"]


def main() -> None:
    sentences = [" ".join(words) for words in itertools.product(SUBJECTS, VERBS, PLACES, TIMES)]
    corpus = Path(__file__).with_name("corpus")
    corpus.mkdir(exist_ok=True)
    for shard in range(SHARDS):
        (corpus / f"{shard}.txt").write_text("\n".join(sentences[shard::SHARDS]) + "\n")


if __name__ == "__main__":
    main()
