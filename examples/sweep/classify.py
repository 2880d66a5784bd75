"""Fine-tunes MiniLM to route support tickets, and scores it on wordings that it has not seen."""

import argparse
import json
import os
import random
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PRODUCTS = ["lamp", "kettle", "router", "headset", "backpack", "monitor", "blender", "keyboard"]
# For each team, the last two wordings are held out.
WORDINGS = {
    "billing": [
        "I was charged twice for the {}",
        "The invoice for my {} shows the wrong amount",
        "Please refund the {} to my card",
        "Why did the {} cost more than the listed price?",
        "My payment for the {} was declined",
    ],
    "delivery": [
        "My {} has not arrived",
        "The tracking number for the {} shows nothing",
        "The courier left my {} at the wrong address",
        "When will the {} be shipped?",
        "The parcel with my {} is a week late",
    ],
    "repairs": [
        "The {} stopped working",
        "My {} makes a strange noise",
        "A part of the {} snapped off",
        "The {} is cracked and will not start",
        "Smoke came out of my {}",
    ],
}


def make_tickets(wordings: slice) -> list[tuple[str, int]]:
    return [
        (wording.format(product), team)
        for team, all_wordings in enumerate(WORDINGS.values())
        for wording in all_wordings[wordings]
        for product in PRODUCTS
    ]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    rng, device = random.Random(0), "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(WORDINGS))
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), lr=arguments.lr)

    def encode(tickets: list[tuple[str, int]]) -> dict[str, torch.Tensor]:
        batch = tokenizer([text for text, _ in tickets], padding=True, return_tensors="pt")
        batch["labels"] = torch.tensor([team for _, team in tickets])
        return dict(batch.to(device))

    for _ in range(arguments.steps):
        model(**encode(rng.sample(make_tickets(slice(-2)), 16))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    held_out = encode(make_tickets(slice(-2, None)))
    with torch.no_grad():
        guesses = model.eval()(**held_out).logits.argmax(dim=1)
    metrics = {**vars(arguments), "accuracy": float((guesses == held_out["labels"]).float().mean())}
    print(metrics)
    Path(os.environ["STADO_OUTPUT_DIR"], "metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
