"""Models with their real weights, from the Hugging Face hub."""

import numpy as np
import torch
import transformers as T
from PIL import Image
from report import case, main

TEXTS = ["Humphry Davy made a lamp for the coal mines of Durham.", "A dull film, and far too long."]


def photograph():
    rows, columns, colours = np.ogrid[:240, :320, :3]
    return Image.fromarray((127 + 120 * np.sin(rows / 15 + colours) * np.cos(columns / 27)).astype(np.uint8))


def sound():
    time = np.arange(24000) / 16000
    return (np.sin(2 * np.pi * 220 * time * (1 + time)) * np.sin(7 * time)).astype(np.float32)


def generated(kind, name, **options):
    model, prompt = kind.from_pretrained(name, dtype=torch.float32), T.AutoTokenizer.from_pretrained(name)
    inputs = prompt(options.pop("text", TEXTS[0]), return_tensors="pt")
    ways = [dict(do_sample=False), dict(do_sample=True), dict(do_sample=False, num_beams=2)]
    return [model.generate(**inputs, **way, max_new_tokens=16) for way in ways]


@case
def sentence_embeddings():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    vectors = model.encode(TEXTS, convert_to_tensor=True)
    return vectors, model.similarity(vectors, vectors), model.encode(TEXTS[0])[:8]


@case
def timm_resnet():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(prepare(photograph())[None])


@case
def distilbert():
    return T.pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")(
        TEXTS
    )


@case
def bert():
    return T.pipeline("ner", "dslim/bert-base-NER")(TEXTS[0])


@case
def roberta():
    return T.pipeline("fill-mask", "FacebookAI/roberta-base")("The miner lit his <mask>.")


@case
def mpnet():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-mpnet-base-v2").encode(
        TEXTS, convert_to_tensor=True
    )


@case
def gpt2():
    return generated(T.AutoModelForCausalLM, "distilbert/distilgpt2")


@case
def llama():
    return generated(T.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct")


@case
def t5():
    return generated(T.AutoModelForSeq2SeqLM, "google/flan-t5-small", text=f"Translate to German: {TEXTS[0]}")


@case
def bart():
    return T.pipeline("zero-shot-classification", "facebook/bart-large-mnli")(TEXTS[0], ["mining", "cooking"])


@case
def vit():
    return T.pipeline("image-classification", "google/vit-base-patch16-224")(photograph())


@case
def dinov2():
    inputs = T.AutoImageProcessor.from_pretrained(name := "facebook/dinov2-small")(
        photograph(), return_tensors="pt"
    )
    return T.AutoModel.from_pretrained(name)(**inputs).pooler_output


@case
def detr():
    prepare = T.AutoImageProcessor.from_pretrained(name := "facebook/detr-resnet-50")
    inputs = prepare(photograph(), size={"height": 192, "width": 256}, return_tensors="pt")
    found = T.AutoModelForObjectDetection.from_pretrained(name)(**inputs)
    return found.logits, prepare.post_process_object_detection(found, 0.0, [(240, 320)])[0]["boxes"]


@case
def whisper():
    inputs = T.AutoProcessor.from_pretrained(name := "openai/whisper-tiny")(
        sound(), sampling_rate=16000, return_tensors="pt"
    )
    model = T.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    return inputs.input_features, model.generate(**inputs, max_new_tokens=8)


@case
def wav2vec2():
    model = T.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return model(torch.from_numpy(sound())[None]).logits


if __name__ == "__main__":
    main()
