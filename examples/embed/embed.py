"""Embeds one shard of the corpus with MiniLM: row n of embeddings.pt is line n of the shard."""

import os
from pathlib import Path

import torch
from tqdm import trange
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 64


def main() -> None:
    shard = Path(os.environ["STADO_INPUT_DIR"], "corpus", f"{os.environ['STADO_INDEX']}.txt")
    sentences = shard.read_text().splitlines()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_pretrained(MODEL).to(device).eval()

    parts = []
    for start in trange(0, len(sentences), BATCH, desc=shard.name):
        texts = sentences[start : start + BATCH]
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
        with torch.no_grad():
            tokens = model(**batch).last_hidden_state * batch.attention_mask.unsqueeze(-1)
        parts.append(torch.nn.functional.normalize(tokens.sum(dim=1)).cpu())

    embeddings = torch.cat(parts)
    torch.save(embeddings, Path(os.environ["STADO_OUTPUT_DIR"], "embeddings.pt"))
    print(f"embedded {shard.name} as {list(embeddings.shape)}")


if __name__ == "__main__":
    main()
