"""transformers' Trainer, with its own checkpoint at SIGTERM. Options: reference, stop, resume."""

import torch
import transformers

from common import (
    BATCH_SIZE,
    EPOCHS,
    FOLDER,
    OPTIONS,
    await_signal,
    loaders,
    network,
    plain_loader,
    report,
    retune_once,
    weights,
)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network()

    def forward(self, pixel_values, labels):
        logits = self.net(pixel_values)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def by_name(batch):
    return {"pixel_values": batch[0], "labels": batch[1]}


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.train_dataset if self.is_echod else self.accelerator.prepare(self.train_dataset)

    def get_eval_dataloader(self, eval_dataset=None):
        return val

    def training_step(self, *arguments):
        self.rates.append(self.lr_scheduler.get_last_lr()[0])
        if self.is_echod:
            retune_once(train)
        if "stop" in OPTIONS and self.state.global_step == 17:
            (manager,) = (
                each.jit_manager
                for each in self.callback_handler.callbacks
                if hasattr(each, "jit_manager")
            )
            await_signal(self.args.process_index, lambda: manager.is_checkpoint_requested)
        return super().training_step(*arguments)


def make_trainer(loader):
    arguments = transformers.TrainingArguments(
        str(FOLDER),
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        warmup_steps=5,
        enable_jit_checkpoint=True,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    trainer = Trainer(Model(), arguments, train_dataset=loader, compute_metrics=keep)
    trainer.rates, trainer.is_echod = [], loader is train
    return trainer


def keep(prediction):
    predictions.append(prediction)
    return {}


predictions = []
train, val = loaders(transform=by_name)
trainer = make_trainer(train)
trainer.train(resume_from_checkpoint="resume" in OPTIONS)
loss = trainer.evaluate(eval_dataset=val)["eval_loss"]
logits, labels = map(torch.tensor, predictions[0])
results = {"weights": weights(trainer.model), "rates": trainer.rates, "labels": labels.tolist()}
results["losses"] = [loss, float(torch.nn.functional.cross_entropy(logits, labels))]
if "reference" in OPTIONS:
    collate = torch.utils.data.default_collate
    plain = make_trainer(plain_loader(collate_fn=lambda rows: by_name(collate(rows))))
    plain.train()
    results["plain_rates"] = plain.rates
report(trainer.args.process_index, **results)
torch.distributed.destroy_process_group()
