"""A training loop with and without saves."""

import time
from concurrent.futures import Future
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import tierfs

from ..commands import BenchError
from ..results import Result, medians, under
from .timing import Places, milliseconds, take_turns

_LAYERS, _WIDTH, _HEADS, _CONTEXT, _WORDS = 12, 768, 12, 1024, 50304
_BATCH = 28  # A step then takes about 100 ms on an H100.
_STEPS, _SAVE_EVERY = 100, 10


class _Gpt(nn.Module):
    """GPT-2 small's shape: 124 million parameters, with the output tied to the embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_WORDS, _WIDTH)
        self.places = nn.Embedding(_CONTEXT, _WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                _WIDTH, _HEADS, 4 * _WIDTH, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(_LAYERS)
        )
        self.norm = nn.LayerNorm(_WIDTH)
        self.head = nn.Linear(_WIDTH, _WORDS, bias=False)
        self.head.weight = self.words.weight
        for embedding in (self.words, self.places):
            nn.init.normal_(embedding.weight, std=0.02)
        self.mask = nn.Transformer.generate_square_subsequent_mask(_CONTEXT, torch.device("cuda"))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.words(tokens) + self.places.weight
        for block in self.blocks:
            hidden = block(hidden, src_mask=self.mask, is_causal=True)
        logits = self.head(self.norm(hidden))
        return functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


class _Trainer:
    def __init__(self) -> None:
        self.model = _Gpt().cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-4)
        self.steps = 0

    def step(self) -> float:
        random = torch.Generator("cuda").manual_seed(self.steps)
        tokens = torch.randint(_WORDS, (_BATCH, _CONTEXT), device="cuda", generator=random)
        with torch.autocast("cuda", torch.bfloat16):
            loss = self.model(tokens)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps += 1
        return float(loss.item())

    def save(self, path: Path) -> Future[None]:
        state = {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "steps": self.steps,
        }
        return tierfs.save(state, path, non_blocking=True)

    def resume(self, path: Path) -> None:
        state = torch.load(path, weights_only=True)
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]

    def run(self, path: Path | None) -> float:
        """Milliseconds until the last step is done and the last file is complete."""
        start = time.perf_counter()
        futures = []
        for index in range(1, _STEPS + 1):
            self.step()
            if path is not None and index % _SAVE_EVERY == 0:
                futures.append(self.save(path))
        for future in futures:
            future.result()
        return (time.perf_counter() - start) * 1000


def _check_resuming(trainer: _Trainer, path: Path) -> float:
    saving = trainer.save(path)
    expected = trainer.step()
    saving.result()
    resumed = _Trainer()
    resumed.resume(path)
    if (loss := resumed.step()) != expected:
        raise BenchError(f"the next loss is {loss} after resuming, and {expected} without")
    return loss


def training(places: Places) -> Result:
    """GPT-2 small's shape with AdamW, in bfloat16 autocast, on 28 sequences of random tokens. Every
    step reads its loss, so the CPU never runs ahead to hide a save's cost. Model and optimizer are
    saved every 10 steps, without blocking."""
    trainer, path = _Trainer(), places.mount / "checkpoint.pt"
    for _ in range(_SAVE_EVERY):
        trainer.step()
    first = [milliseconds(lambda: trainer.save(path).result()) for _ in range(2)]
    samples = take_turns(
        {"tierfs": lambda: trainer.run(path), "no saving": lambda: trainer.run(None)}, 3, {}
    )
    loss = _check_resuming(trainer, path)
    figures = medians(samples)
    plain = figures["no saving"]
    gigabytes = path.stat().st_size / 1e9
    note = (
        f"A step takes {plain / _STEPS:.0f} ms, and the file has {gigabytes:.2f} GB. "
        f"The first two saves, before the run, took {first[0]:,.0f} and {first[1]:,.0f} ms. "
        f"Resuming gives the same next loss, {loss:.6f}."
    )
    check = under(1.02, figures, plain, "no saving")
    return Result(f"Train for {_STEPS} steps", "ms", figures, [check], samples, note)
