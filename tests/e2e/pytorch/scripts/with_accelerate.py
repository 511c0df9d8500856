"""A loop as Accelerate's examples have it. Options: reference, stop, resume."""

import json
import signal
import sys

import torch
from accelerate import Accelerator

import echod.torch
from common import (
    CENTRE,
    EPOCHS,
    FOLDER,
    OPTIONS,
    SOURCE,
    await_signal,
    loaders,
    network,
    plain_loader,
    report,
    retune_once,
    warm_up_and_decay,
    weights,
)

signals = []
signal.signal(signal.SIGUSR1, lambda number, frame: signals.append(number))


def run(accelerator, train, options):
    model, is_echod = network(), hasattr(train, "retune")
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = warm_up_and_decay(optimizer, len(train) * EPOCHS // 2)
    model, optimizer, train, schedule = accelerator.prepare(model, optimizer, train, schedule)
    first_epoch, skipped, rates, trained = 0, 0, [], []
    if "resume" in options:
        accelerator.load_state(FOLDER / "stopped")
        first_epoch, skipped = json.loads((FOLDER / "place").read_text())

    for epoch in range(first_epoch, EPOCHS):
        active = accelerator.skip_first_batches(train, skipped) if skipped else train
        for index, (images, labels) in enumerate(active, skipped):
            rates.append(schedule.get_last_lr()[0])
            with accelerator.accumulate(model):
                accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            if is_echod:
                retune_once(train)
                trained += train.latest.ids.tolist() if epoch == 0 else []
            if "stop" in options and (epoch, index) == (1, 7):
                await_signal(accelerator.process_index, lambda: signals)
                accelerator.save_state(FOLDER / "stopped")
                (FOLDER / "place").write_text(json.dumps([epoch, index + 1]))
                accelerator.end_training()
                sys.exit()
        skipped = 0
    return {"rates": rates, "trained": trained, "weights": weights(model)}


accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
train, val = loaders()
results = run(accelerator, train, OPTIONS)

# With batches of 101, one rank's last two are short.
evaluated, gathered, names = [], [], []
uneven = echod.torch.Loader(source=SOURCE, batch_size=101, mode="eval", augment=CENTRE)
for each in accelerator.prepare(val, uneven):
    for _ in each:
        evaluated += each.latest.ids.tolist() if each is val else []
        gathered += accelerator.gather_for_metrics({"id": torch.tensor(each.latest.ids)})[
            "id"
        ].tolist()
        names += accelerator.gather_for_metrics(list(map(str, each.latest.ids)))
if "reference" in OPTIONS:
    results["plain_rates"] = run(accelerator, plain_loader(), [])["rates"]
report(
    accelerator.process_index,
    **results,
    job=train.job,
    evaluated=evaluated,
    gathered=gathered,
    names=names,
)
accelerator.end_training()
