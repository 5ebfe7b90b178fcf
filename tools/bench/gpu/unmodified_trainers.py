"""Trainers that know nothing of tierfs. Each prints its seconds, one for each save or load.

usage: unmodified_trainers.py NAME FOLDER SAVES
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

STEPS_PER_SAVE = 30  # About four seconds.
_BATCH, _CONTEXT, _WORDS = 8, 1024, 50257

seconds: list[float] = []


def _now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def _timed() -> Iterator[None]:
    start = _now()
    yield
    seconds.append(_now() - start)


def _gpt2_medium() -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        return GPT2LMHeadModel(GPT2Config(n_embd=1024, n_layer=24, n_head=16))


def _texts(saves: int) -> torch.Tensor:
    return torch.randint(_WORDS, (saves * STEPS_PER_SAVE * _BATCH, _CONTEXT))


def hugging_face(folder: Path, saves: int, limit: int | None = 1) -> None:
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Watch(TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: object, **__: object) -> None:
            self.start = _now()

        def on_save(self, *_: object, **__: object) -> None:
            seconds.append(_now() - self.start)

    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=saves * STEPS_PER_SAVE,
        per_device_train_batch_size=_BATCH,
        bf16=True,
        save_steps=STEPS_PER_SAVE,
        save_total_limit=limit,
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    data = [{"input_ids": text, "labels": text} for text in _texts(saves)]
    Trainer(_gpt2_medium(), arguments, train_dataset=data, callbacks=[Watch()]).train()


def lightning(folder: Path, saves: int) -> None:
    from lightning import LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = _gpt2_medium()

        def training_step(self, texts: torch.Tensor) -> Any:
            return self.model(texts, labels=texts).loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters())

    class Watched(ModelCheckpoint):  # type: ignore[misc]
        def on_train_epoch_end(self, *arguments: object) -> None:
            with _timed():
                super().on_train_epoch_end(*arguments)

    trainer = Trainer(
        devices=1,
        precision="bf16-mixed",
        max_epochs=saves,
        logger=False,
        callbacks=[Watched(folder)],
        enable_progress_bar=False,
    )
    texts: Any = _texts(1)
    trainer.fit(Module(), torch.utils.data.DataLoader(texts, _BATCH))


def dcp(folder: Path, saves: int) -> None:
    from torch.distributed.checkpoint.state_dict import get_state_dict
    from torch.distributed.checkpoint.state_dict_saver import save

    model = _gpt2_medium()
    optimizer = torch.optim.AdamW(model.parameters())
    for step, texts in enumerate(_texts(saves).cuda().split(_BATCH), 1):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(texts, labels=texts).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % STEPS_PER_SAVE == 0:
            weights, moments = get_state_dict(model, optimizer)
            with _timed():
                save({"model": weights, "optimizer": moments}, checkpoint_id=folder)


def resume(folder: Path, _: int) -> None:
    torch.empty(5 << 30, dtype=torch.uint8, device="cuda")  # Every load then finds it cached.
    for path in sorted(folder.iterdir()):
        with _timed():
            if path.suffix == ".pt":
                torch.load(path, map_location="cuda")
            else:
                safetensors.torch.load_file(path, "cuda")


PROGRAMS: dict[str, Callable[[Path, int], None]] = {
    "hugging_face": hugging_face,
    "hugging_face_keeping_all": lambda folder, saves: hugging_face(folder, saves, None),
    "lightning": lightning,
    "dcp": dcp,
    "resume": resume,
}

if __name__ == "__main__":
    PROGRAMS[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps(seconds))
