"""Times the matrix products and convolutions of real models on davy and on PyTorch.

A case named "train" is the forward and the backward pass. Inputs are float32 unless the name says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sweep import Case, Step, main


def step_of(torch: Any, function: Callable[..., Any], operands: list[Any], learned: list[Any]) -> Step:
    """Applies the function, and differentiates it with respect to the learned operands, if there are any."""
    if not learned:
        return lambda: function(*operands)
    result = function(*operands)
    seed = torch.empty_like(result).copy_(torch.randn(result.shape))
    learned = [operand.requires_grad_() for operand in learned]

    def step() -> Any:
        result = function(*operands)
        return result, torch.autograd.grad(result, learned, seed)

    return step


def linear(
    rows: int, inputs: int, outputs: int, *, bias: bool = True, train: bool = False, dtype: str = "float32"
) -> Case:
    def case(torch: Any) -> Step:
        shapes = [(rows, inputs), (outputs, inputs)] + [(outputs,)] * bias
        operands = [torch.rand(shape).sub_(0.5).to(getattr(torch, dtype)) for shape in shapes]
        return step_of(torch, torch.nn.functional.linear, operands, operands if train else [])

    return case


def product(*sizes: int, transposed: str = "", train: bool = False, dtype: str = "float32") -> Case:
    """`a @ b` for the sizes batch..., rows, depth, columns. `transposed` names operands stored by columns."""
    *batch, rows, depth, columns = sizes

    def case(torch: Any) -> Step:
        def matrix(name: str, *shape: int) -> Any:
            by_columns = name in transposed
            values = (
                torch.rand(*batch, *shape[:: -1 if by_columns else 1]).sub_(0.5).to(getattr(torch, dtype))
            )
            return values.mT if by_columns else values

        operands = [matrix("a", rows, depth), matrix("b", depth, columns)]
        return step_of(torch, torch.matmul, operands, operands if train else [])

    return case


def conv(
    shape: tuple[int, ...],
    outputs: int,
    kernel: int | tuple[int, ...],
    *,
    bias: bool = False,
    transposed: bool = False,
    channels_last: bool = False,
    train: bool = False,
    dtype: str = "float32",
    **options: Any,
) -> Case:
    """A convolution of an input of this shape. The options are those of the layer."""

    def case(torch: Any) -> Step:
        kind = getattr(torch.nn, f"Conv{'Transpose' * transposed}{len(shape) - 2}d")
        layer = kind(shape[1], outputs, kernel, bias=bias, **options).to(getattr(torch, dtype))
        x = torch.rand(shape).sub_(0.5).to(getattr(torch, dtype))
        if channels_last:
            x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        # A network's first layer, which sees at most three colours, has no gradient for its input.
        learned = [x] * (shape[1] > 3) + list(layer.parameters())
        return step_of(torch, layer.requires_grad_(False), [x], learned if train else [])

    return case


PRODUCTS = {
    "bert_qkv_128": linear(128, 768, 768),
    "bert_qkv_13": linear(13, 768, 768),
    "bert_up_128": linear(128, 768, 3072),
    "bert_down_128": linear(128, 3072, 768),
    "bert_up_128_train": linear(128, 768, 3072, train=True),
    "bert_qkv_256_train": linear(256, 768, 768, train=True),
    "bert_qkv_128_bfloat16": linear(128, 768, 768, dtype="bfloat16"),
    "bert_pooler_8": linear(8, 768, 768),
    "bert_classifier_32_train": linear(32, 768, 2, train=True),
    "bert_scores": product(4, 12, 128, 64, 128, transposed="b"),
    "bert_context": product(4, 12, 128, 128, 64),
    "bert_scores_train": product(2, 12, 128, 64, 128, transposed="b", train=True),
    "bert_weight_gradient": product(768, 512, 768, transposed="a"),
    "minilm_up_32": linear(32, 384, 1536),
    "minilm_search_1": product(1, 384, 10000, transposed="b"),
    "gpt2_qkv_1": product(1, 768, 2304),
    "gpt2_down_1": product(1, 3072, 768),
    "gpt2_up_4": product(4, 768, 3072),
    "gpt2_up_16": product(16, 768, 3072),
    "gpt2_qkv_256": product(256, 768, 2304),
    "gpt2_down_64_train": product(64, 3072, 768, train=True),
    "gpt2_head_1": linear(1, 768, 50257, bias=False),
    "gpt2_cached_scores_1": product(1, 12, 1, 64, 512, transposed="b"),
    "gpt2_cached_context_1": product(1, 12, 1, 512, 64),
    "smollm_up_1": linear(1, 576, 1536, bias=False),
    "smollm_kv_1": linear(1, 576, 192, bias=False),
    "smollm_down_2": linear(2, 1536, 576, bias=False),
    "smollm_up_1_bfloat16": linear(1, 576, 1536, bias=False, dtype="bfloat16"),
    "smollm_up_64_bfloat16": linear(64, 576, 1536, bias=False, dtype="bfloat16"),
    "llama_1b_up_1": linear(1, 2048, 8192, bias=False),
    "llama_1b_query_8": linear(8, 2048, 2048, bias=False),
    "llama_1b_query_100": linear(100, 2048, 2048, bias=False),
    "llama_1b_down_1_bfloat16": linear(1, 8192, 2048, bias=False, dtype="bfloat16"),
    "llama_1b_query_4_bfloat16": linear(4, 2048, 2048, bias=False, dtype="bfloat16"),
    "llama_1b_query_1_float16": linear(1, 2048, 2048, bias=False, dtype="float16"),
    "llama_lora_down_256_train": linear(256, 2048, 8, bias=False, train=True),
    "llama_lora_up_256_train": linear(256, 8, 2048, bias=False, train=True),
    "vit_qkv_197": linear(197, 768, 2304),
    "vit_tiny_up_788_train": linear(788, 192, 768, train=True),
    "vit_scores": product(1, 12, 197, 64, 197, transposed="b"),
    "vit_context": product(1, 12, 197, 197, 64),
    "swin_window_scores": product(64, 3, 49, 32, 49, transposed="b"),
    "convnext_up_3136": linear(3136, 96, 384),
    "whisper_encoder_query_1500": linear(1500, 384, 384),
    "whisper_decoder_up_5": linear(5, 384, 1536),
    "whisper_cross_scores_1": product(5, 6, 1, 64, 1500, transposed="b"),
    "whisper_mel_filters": product(80, 201, 3000),
    "lstm_gates_1": linear(1, 256, 1024),
    "lstm_gates_20_train": linear(20, 650, 2600, train=True),
    "lstm_input_700": linear(700, 200, 800),
    "mlp_mnist_64_train": linear(64, 784, 256, train=True),
    "mlp_mnist_head_64_train": linear(64, 256, 10, train=True),
    "mlp_policy_1": linear(1, 64, 64),
    "mlp_critic_256_train": linear(256, 256, 1, train=True),
    "dlrm_interaction": product(128, 27, 16, 27, transposed="b"),
    "resnet50_classifier_16": linear(16, 2048, 1000),
}

CONVOLUTIONS = {
    "resnet50_stem": conv((1, 3, 224, 224), 64, 7, stride=2, padding=3),
    "resnet50_stem_train": conv((2, 3, 224, 224), 64, 7, stride=2, padding=3, train=True),
    "resnet50_stem_channels_last": conv((1, 3, 224, 224), 64, 7, stride=2, padding=3, channels_last=True),
    "resnet50_3x3_56": conv((1, 64, 56, 56), 64, 3, padding=1),
    "resnet50_3x3_7": conv((1, 512, 7, 7), 512, 3, padding=1),
    "resnet50_3x3_14_train": conv((4, 256, 14, 14), 256, 3, padding=1, train=True),
    "resnet50_3x3_28_channels_last": conv((4, 128, 28, 28), 128, 3, padding=1, channels_last=True),
    "resnet50_3x3_28_bfloat16": conv((1, 128, 28, 28), 128, 3, padding=1, dtype="bfloat16"),
    "resnet50_3x3_strided": conv((1, 128, 56, 56), 128, 3, stride=2, padding=1),
    "resnet50_3x3_strided_train": conv((2, 256, 28, 28), 256, 3, stride=2, padding=1, train=True),
    "resnet50_expand_56": conv((1, 64, 56, 56), 256, 1),
    "resnet50_reduce_7": conv((1, 2048, 7, 7), 512, 1),
    "resnet50_reduce_14_train": conv((4, 1024, 14, 14), 256, 1, train=True),
    "resnet50_expand_28_channels_last": conv((4, 128, 28, 28), 512, 1, channels_last=True),
    "resnet50_reduce_56_channels_last_train": conv((2, 256, 56, 56), 64, 1, channels_last=True, train=True),
    "resnet50_shortcut": conv((1, 512, 28, 28), 1024, 1, stride=2),
    "resnet20_3x3_32_train": conv((32, 16, 32, 32), 16, 3, padding=1, train=True),
    "resnet20_3x3_16_channels_last_train": conv(
        (32, 32, 16, 16), 32, 3, padding=1, channels_last=True, train=True
    ),
    "resnext_grouped_56": conv((1, 128, 56, 56), 128, 3, padding=1, groups=32),
    "resnext_grouped_14_train": conv((4, 512, 14, 14), 512, 3, padding=1, groups=32, train=True),
    "resnext_grouped_28_channels_last": conv(
        (4, 256, 28, 28), 256, 3, padding=1, groups=32, channels_last=True
    ),
    "mobilenet_stem": conv((1, 3, 224, 224), 32, 3, stride=2, padding=1),
    "mobilenet_depthwise_112": conv((1, 32, 112, 112), 32, 3, padding=1, groups=32),
    "mobilenet_depthwise_strided": conv((1, 96, 112, 112), 96, 3, stride=2, padding=1, groups=96),
    "mobilenet_depthwise_7": conv((1, 960, 7, 7), 960, 3, padding=1, groups=960),
    "mobilenet_depthwise_28_train": conv((8, 192, 28, 28), 192, 3, padding=1, groups=192, train=True),
    "mobilenet_depthwise_56_channels_last": conv(
        (1, 144, 56, 56), 144, 3, padding=1, groups=144, channels_last=True
    ),
    "mobilenet_depthwise_strided_channels_last_train": conv(
        (8, 192, 28, 28), 192, 3, stride=2, padding=1, groups=192, channels_last=True, train=True
    ),
    "mobilenet_expand_112": conv((1, 16, 112, 112), 96, 1),
    "mobilenet_project_56_train": conv((8, 144, 56, 56), 24, 1, train=True),
    "mobilenet_project_14_channels_last": conv((1, 384, 14, 14), 64, 1, channels_last=True),
    "efficientnet_depthwise_5x5": conv((1, 672, 14, 14), 672, 5, padding=2, groups=672),
    "efficientnet_depthwise_5x5_strided_train": conv(
        (4, 144, 56, 56), 144, 5, stride=2, padding=2, groups=144, train=True
    ),
    "efficientnet_squeeze": conv((8, 672, 1, 1), 28, 1, bias=True),
    "convnext_stem": conv((1, 3, 224, 224), 96, 4, stride=4, bias=True),
    "convnext_depthwise_56_channels_last": conv(
        (1, 96, 56, 56), 96, 7, padding=3, groups=96, bias=True, channels_last=True
    ),
    "convnext_depthwise_14_channels_last_train": conv(
        (4, 384, 14, 14), 384, 7, padding=3, groups=384, bias=True, channels_last=True, train=True
    ),
    "convnext_downsample_channels_last": conv(
        (1, 192, 28, 28), 384, 2, stride=2, bias=True, channels_last=True
    ),
    "vgg_first": conv((1, 3, 224, 224), 64, 3, padding=1, bias=True),
    "vgg_3x3_56": conv((1, 128, 56, 56), 256, 3, padding=1, bias=True),
    "alexnet_5x5": conv((4, 64, 27, 27), 192, 5, padding=2, bias=True),
    "lenet_first_train": conv((64, 1, 28, 28), 6, 5, padding=2, bias=True, train=True),
    "lenet_second_train": conv((64, 6, 14, 14), 16, 5, bias=True, train=True),
    "inception_1x7": conv((1, 160, 17, 17), 160, (1, 7), padding=(0, 3)),
    "deeplab_dilated": conv((1, 256, 33, 33), 256, 3, padding=2, dilation=2),
    "deeplab_pyramid_dilated": conv((1, 320, 33, 33), 256, 3, padding=12, dilation=12),
    "unet_3x3_128_train": conv((1, 32, 128, 128), 32, 3, padding=1, bias=True, train=True),
    "unet_up_transposed": conv((1, 256, 32, 32), 128, 2, stride=2, bias=True, transposed=True),
    "unet_up_transposed_train": conv(
        (1, 128, 64, 64), 64, 2, stride=2, bias=True, transposed=True, train=True
    ),
    "unet_head": conv((1, 64, 256, 256), 2, 1, bias=True),
    "dcgan_first_transposed": conv((16, 100, 1, 1), 512, 4, transposed=True),
    "dcgan_transposed_train": conv((8, 256, 8, 8), 128, 4, stride=2, padding=1, transposed=True, train=True),
    "dcgan_last_transposed": conv((16, 64, 32, 32), 3, 4, stride=2, padding=1, transposed=True),
    "dcgan_critic_train": conv((8, 64, 32, 32), 128, 4, stride=2, padding=1, train=True),
    "dqn_first_train": conv((32, 4, 84, 84), 32, 8, stride=4, bias=True, train=True),
    "vit_patches": conv((1, 3, 224, 224), 768, 16, stride=16, bias=True),
    "vit_tiny_patches_train": conv((4, 3, 224, 224), 192, 16, stride=16, bias=True, train=True),
    "wav2vec2_first_1d": conv((1, 1, 16000), 512, 10, stride=5),
    "wav2vec2_strided_1d": conv((1, 512, 799), 512, 3, stride=2),
    "wav2vec2_positions_1d_channels_last": conv(
        (1, 768, 49), 768, 128, padding=64, groups=16, bias=True, channels_last=True
    ),
    "whisper_first_1d": conv((1, 80, 3000), 384, 3, padding=1, bias=True),
    "whisper_strided_1d": conv((1, 384, 3000), 384, 3, stride=2, padding=1, bias=True),
    "conformer_depthwise_1d_train": conv((8, 256, 200), 256, 31, padding=15, groups=256, train=True),
    "mamba_depthwise_1d_channels_last": conv(
        (1, 1536, 128), 1536, 4, padding=3, groups=1536, bias=True, channels_last=True
    ),
    "wavenet_dilated_1d_train": conv((2, 64, 4000), 128, 2, dilation=64, bias=True, train=True),
    "hifigan_transposed_1d": conv((1, 256, 256), 128, 16, stride=8, padding=4, bias=True, transposed=True),
    "text_cnn_1d_channels_last_train": conv((32, 128, 50), 100, 5, bias=True, channels_last=True, train=True),
    "r3d_3x3x3_3d": conv((1, 64, 8, 28, 28), 64, 3, padding=1),
    "r3d_stem_3d": conv((1, 3, 4, 112, 112), 64, (3, 7, 7), stride=(1, 2, 2), padding=(1, 3, 3)),
    "unet_3d_train": conv((1, 16, 24, 24, 24), 32, 3, padding=1, bias=True, train=True),
}

CASES = {f"gemm/{name}": case for name, case in PRODUCTS.items()}
CASES |= {f"conv/{name}": case for name, case in CONVOLUTIONS.items()}

if __name__ == "__main__":
    main(CASES, __doc__)
