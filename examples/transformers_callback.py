"""Tunes a tiny language model under the Transformers Trainer. Its trials can be paused."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import foretune as ft

TEXT = [{"input_ids": row, "labels": row} for row in torch.arange(512).reshape(64, 8) % 13]


def train(run):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=13, **sizes))
    arguments = TrainingArguments(
        run.folder, max_steps=run.steps, eval_strategy="steps", eval_steps=10, report_to=[], disable_tqdm=True
    )
    callback = ft.TransformersCallback(run)
    trainer = Trainer(model, arguments, train_dataset=TEXT[8:], eval_dataset=TEXT[:8], callbacks=[callback])
    trainer.train(resume_from_checkpoint=callback.checkpoint())


space = {"lr": ft.Float(1e-3, 0.1, log=True, live=True), "weight_decay": ft.Float(0, 0.3, live=True)}
study = ft.Study(space, minimize="eval_loss", steps=30, store="transformers_callback.db", seed=0)
study.optimize(train, trials=3)
print(study.best.config, study.best.value)
