"""Fine-tunes DistilGPT2 to rewrite dates as ISO 8601, and goes on from its checkpoint if it has one."""

import datetime
import json
import os
import random
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
STEPS = int(os.environ["STEPS"])
BATCH = 16
STEPS_BETWEEN_CHECKPOINTS = 50
SPELLINGS = ["%B %d, %Y", "%d %B %Y", "%d %b %Y", "%A, %B %d, %Y"]
# The loss leaves out the tokens that have this label.
IGNORED = -100


def make_examples(seed: str, count: int) -> list[tuple[str, str]]:
    rng = random.Random(seed)
    first = datetime.date(1950, 1, 1)
    days = [first + datetime.timedelta(rng.randrange(30_000)) for _ in range(count)]
    return [(f"{day.strftime(rng.choice(SPELLINGS))} =", f" {day.isoformat()}") for day in days]


class Learner:
    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.model = AutoModelForCausalLM.from_pretrained(MODEL).to(self.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)

    def learn(self, examples: list[tuple[str, str]]) -> float:
        texts = [question + answer + self.tokenizer.eos_token for question, answer in examples]
        batch = self.tokenizer(texts, padding=True, return_tensors="pt").to(self.device)
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, IGNORED)
        for row, (question, _) in enumerate(examples):
            labels[row, : len(self.tokenizer(question).input_ids)] = IGNORED
        loss = self.model.train()(**batch, labels=labels).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(loss.detach())

    def accuracy(self, examples: list[tuple[str, str]]) -> float:
        questions = [question for question, _ in examples]
        batch = self.tokenizer(questions, padding=True, padding_side="left", return_tensors="pt")
        tokens = self.model.eval().generate(
            **batch.to(self.device), max_new_tokens=8, pad_token_id=self.tokenizer.eos_token_id
        )
        texts = self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        right = [text for text, example in zip(texts, examples) if text == "".join(example)]
        return len(right) / len(examples)

    def save(self, path: Path, step: int) -> None:
        draft = path.with_suffix(".new")
        torch.save([step, self.model.state_dict(), self.optimizer.state_dict()], draft)
        draft.replace(path)

    def restore(self, path: Path) -> int:
        step, weights, moments = torch.load(path, map_location=self.device)
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(moments)
        return int(step)


def main() -> None:
    checkpoint = Path(os.environ["STADO_CHECKPOINT_DIR"], "state.pt")
    outputs = Path(os.environ["STADO_OUTPUT_DIR"])
    learner, held_out = Learner(), make_examples("held out", 64)
    before = learner.accuracy(held_out)
    done = learner.restore(checkpoint) if checkpoint.exists() else 0
    print(f"starting after step {done} on {learner.device}")

    for step in range(done + 1, STEPS + 1):
        loss = learner.learn(make_examples(f"step {step}", BATCH))
        if step % 10 == 0:
            print(f"step {step}: loss {loss:.3f}")
        if step % STEPS_BETWEEN_CHECKPOINTS == 0 and step < STEPS:
            learner.save(checkpoint, step)

    metrics = {"accuracy_before": before, "accuracy": learner.accuracy(held_out)}
    print(metrics)
    (outputs / "metrics.json").write_text(json.dumps(metrics))
    learner.model.save_pretrained(outputs / "model")
    learner.tokenizer.save_pretrained(outputs / "model")


if __name__ == "__main__":
    main()
