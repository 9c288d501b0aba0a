"""Models of timm and torchvision with random weights, and torchvision's transforms."""

import functools

import numpy as np
import timm
import torch
from PIL import Image
from report import CASES, case, main
from torchvision import models, transforms, tv_tensors
from torchvision.transforms import v2

MODELS = {
    "timm_efficientnet": lambda: timm.create_model("test_efficientnet", num_classes=5),
    "timm_vit": lambda: timm.create_model("test_vit", num_classes=5, img_size=64, drop_path_rate=0.2),
    "timm_convnext": lambda: timm.create_model("test_convnext", num_classes=5),
    "timm_nfnet": lambda: timm.create_model("test_nfnet", num_classes=5),
    "resnet18": lambda: models.resnet18(num_classes=5),
    "mobilenet_v3": lambda: models.mobilenet_v3_small(num_classes=5),
    "squeezenet": lambda: models.squeezenet1_1(num_classes=5),
    "vision_transformer": lambda: models.VisionTransformer(64, 16, 2, 2, 16, 32, num_classes=5),
}


def exercise(name):
    model, images = MODELS[name](), torch.randn(4, 3, 64, 64)
    loss = torch.nn.functional.cross_entropy(model(images), torch.arange(4))
    loss.backward()
    with torch.inference_mode():
        return loss, torch.stack([each.grad.norm() for each in model.parameters()]), model.eval()(images)


CASES.update({name: functools.partial(exercise, name) for name in MODELS})


def photograph():
    rows, columns, colours = np.ogrid[:40, :52, :3]
    return Image.fromarray((127 + 120 * np.sin(rows / 5 + colours) * np.cos(columns / 7)).astype(np.uint8))


def augmentations(kinds):
    return [
        kinds.RandomResizedCrop(24),
        kinds.Resize(20, kinds.InterpolationMode.BICUBIC),
        kinds.RandomCrop(32, padding=4),
        kinds.RandomHorizontalFlip(1),
        kinds.ColorJitter(0.3, 0.3, 0.3, 0.1),
        kinds.RandomAffine(20, (0.1, 0.1), interpolation=kinds.InterpolationMode.BILINEAR),
        kinds.RandomPerspective(p=1),
        kinds.GaussianBlur(5),
        kinds.RandomErasing(1),
        kinds.Grayscale(),
        kinds.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]),
    ]


@case
def first_transforms():
    image = transforms.ToTensor()(photograph())
    return [change(image) for change in augmentations(transforms)], np.array(transforms.ToPILImage()(image))[
        3
    ]


@case
def second_transforms():
    pixels = v2.ToImage()(photograph())
    image = v2.ToDtype(torch.float32, scale=True)(pixels)
    boxes = tv_tensors.BoundingBoxes([[4.0, 5, 20, 30]], format="XYXY", canvas_size=(40, 52))
    results = [change(image, boxes) for change in augmentations(v2)]
    mixed = v2.MixUp(num_classes=3)(torch.stack([image, image.flip(1)]), torch.tensor([0, 2]))
    whole_numbers = [v2.Resize(17)(pixels), v2.RandomEqualize(1)(pixels), v2.RandomPosterize(3, 1)(pixels)]
    return results, [type(part).__name__ for part in results[0]], mixed, whole_numbers


if __name__ == "__main__":
    main()
