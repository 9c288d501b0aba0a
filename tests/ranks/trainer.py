"""transformers' `Trainer` on two ranks ends where plain steps on all the rows do."""

import copy

import torch
import transformers as T

torch.manual_seed(0)
sizes = dict(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
config = T.BertConfig(**sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.5)
model = T.BertForSequenceClassification(config)
alone = copy.deepcopy(model)
rows = [{"input_ids": [1, 3 + at, 40 - at, 2], "labels": at % 2} for at in range(16)]
arguments = T.TrainingArguments(
    "run",
    max_steps=4,
    save_steps=2,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    optim="sgd",
    learning_rate=1.0,
    max_grad_norm=0.01,  # always reached, so the scale that Trainer gives the loss does not matter
    lr_scheduler_type="constant",
    report_to=[],
    use_cpu=True,
    disable_tqdm=True,
)
trainer = T.Trainer(model, arguments, train_dataset=rows)
trainer.train()
assert arguments.world_size == 2 and isinstance(
    trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel
)

batch, optimizer = T.default_data_collator(rows), torch.optim.SGD(alone.parameters(), 1.0)
for _ in range(4):
    optimizer.zero_grad()
    alone(**batch).loss.backward()
    torch.nn.utils.clip_grad_norm_(alone.parameters(), arguments.max_grad_norm)
    optimizer.step()
torch.testing.assert_close(model.state_dict(), alone.state_dict())
torch.testing.assert_close(torch.from_numpy(trainer.predict(rows).predictions), alone(**batch).logits)
trainer.train("run/checkpoint-2")
torch.testing.assert_close(model.state_dict(), alone.state_dict())
