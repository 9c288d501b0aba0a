"""Models of transformers, from small random configurations: results, gradients and generated tokens."""

import functools

import torch
import transformers as T
from report import CASES, case, main

SMALL = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=48)
TEXT = dict(SMALL, vocab_size=64, pad_token_id=0, bos_token_id=1, eos_token_id=2)
GROUPED = dict(TEXT, num_key_value_heads=2, head_dim=8)
PAIRED = dict(
    vocab_size=64, d_model=32, pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1
)
PAIRED |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 4), ("ffn_dim", 48)]
}
IMAGES = dict(SMALL, image_size=32, patch_size=8)


def text():
    tokens, mask = torch.randint(3, 64, (2, 9)), torch.ones(2, 9, dtype=torch.long)
    mask[0, :3] = 0
    return {"input_ids": tokens * mask, "attention_mask": mask}


def image():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def continued():
    return (inputs := text()), inputs["input_ids"]


def classified(inputs):
    return lambda: (inputs(), torch.tensor([1, 0]))


def spelled(inputs):
    return lambda: (inputs(), torch.randint(3, 30, (2, 4)))


DECODER, ENCODER = (
    (T.AutoModelForCausalLM, continued),
    (T.AutoModelForSequenceClassification, classified(text)),
)
TRANSLATOR, VIEWER = (
    (T.AutoModelForSeq2SeqLM, spelled(text)),
    (T.AutoModelForImageClassification, classified(image)),
)
MODELS = {
    "gpt2": (
        *DECODER,
        dict(vocab_size=64, n_embd=32, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=2, pad_token_id=0),
    ),
    "llama": (*DECODER, GROUPED),
    "qwen3": (*DECODER, GROUPED),
    "gemma2": (*DECODER, dict(GROUPED, sliding_window=4)),
    "mixtral": (*DECODER, dict(GROUPED, num_local_experts=4)),
    "gpt_neox": (*DECODER, TEXT),
    "bloom": (*DECODER, dict(vocab_size=64, hidden_size=32, n_layer=2, n_head=4, pad_token_id=0)),
    "mamba": (*DECODER, dict(vocab_size=64, hidden_size=32, num_hidden_layers=1, state_size=4)),
    "bert": (*ENCODER, TEXT),
    "roberta": (*ENCODER, TEXT),
    "deberta-v2": (
        *ENCODER,
        dict(TEXT, pooler_hidden_size=32, relative_attention=True, pos_att_type=["c2p", "p2c"]),
    ),
    "modernbert": (*ENCODER, dict(TEXT, cls_token_id=1, sep_token_id=2, local_attention=4)),
    "t5": (
        *TRANSLATOR,
        dict(vocab_size=64, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, decoder_start_token_id=0),
    ),
    "bart": (*TRANSLATOR, PAIRED),
    "vit": (*VIEWER, IMAGES),
    "dinov2": (*VIEWER, dict(IMAGES, image_size=48)),
    "swin": (
        *VIEWER,
        dict(image_size=32, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4),
    ),
    "convnext": (*VIEWER, dict(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])),
    "resnet": (*VIEWER, dict(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])),
    "whisper": (
        T.AutoModelForSpeechSeq2Seq,
        spelled(lambda: {"input_features": torch.randn(2, 8, 20)}),
        dict(PAIRED, num_mel_bins=8, max_source_positions=10, begin_suppress_tokens=None),
    ),
    "wav2vec2": (
        T.AutoModelForCTC,
        spelled(lambda: {"input_values": torch.randn(2, 400)}),
        dict(
            SMALL,
            conv_dim=[8, 8],
            conv_stride=[4, 4],
            conv_kernel=[8, 4],
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=2,
            mask_time_prob=0,
            layerdrop=0,
        ),
    ),
}


def built(name, **options):
    kind, example, settings = MODELS[name]
    return kind.from_config(T.AutoConfig.for_model(name, **settings), **options), *example()


def exercise(name):
    model, inputs, labels = built(name)
    loss = model.train()(**inputs, labels=labels).loss
    loss.backward()
    gradients = torch.stack([each.grad.norm() for each in model.parameters() if each.grad is not None])
    model.save_pretrained(name)
    model = type(model).from_pretrained(name)
    with torch.no_grad():
        results = [loss, gradients, model(**inputs, labels=labels).logits]
    if model.can_generate():
        ways = [{}, dict(do_sample=True, top_k=9, top_p=0.9, repetition_penalty=1.2), dict(num_beams=3)]
        results += [model.generate(**inputs, **way, max_new_tokens=5) for way in ways]
    return results


CASES.update({name: functools.partial(exercise, name) for name in MODELS})


@case
def bfloat16():
    models = [built(name, dtype=torch.bfloat16) for name in ("llama", "bert", "t5")]
    return [model.eval()(**inputs, labels=labels).logits for model, inputs, labels in models]


@case
def eager_attention_and_checkpointing():
    model, inputs, labels = built("llama", attn_implementation="eager")
    model.gradient_checkpointing_enable()
    model.train()(**inputs, labels=labels).loss.backward()
    cached = model.eval().generate(**inputs, max_new_tokens=4, cache_implementation="static")
    return model.lm_head.weight.grad, model.model.embed_tokens.weight.grad, cached


@case
def trainer_resumes():
    rows = [{"input_ids": [1, 3 + at, 40 - at, 2], "labels": at % 2} for at in range(24)]
    settings = dict(
        max_steps=6, save_steps=3, per_device_train_batch_size=4, learning_rate=1e-2, warmup_steps=2
    )
    arguments = T.TrainingArguments("run", **settings, report_to=[], use_cpu=True, disable_tqdm=True)
    weights = []
    for checkpoint in (None, "run/checkpoint-3"):
        trainer = T.Trainer(built("bert")[0], arguments, train_dataset=rows, eval_dataset=rows)
        trainer.train(checkpoint)
        weights.append(trainer.model.classifier.weight)
    assert torch.equal(*weights)
    return weights[0], trainer.evaluate()["eval_loss"]


if __name__ == "__main__":
    main()
