"""Every layer against PyTorch's, from the same seed: signature, repr, weights, outputs and gradients."""

import inspect
import io
import re

import pytest
import torch
from oracle import check, check_raises
from torch.utils.hooks import RemovableHandle

import davy

pytestmark = pytest.mark.filterwarnings(
    "ignore:size_average",
    "ignore:Initializing zero-element",
    "ignore:enable_nested_tensor",
    "ignore::FutureWarning",
)

VECTORS, SIGNALS, IMAGES, VOLUMES = (5, 4), (3, 4, 7), (3, 4, 6, 7), (2, 4, 5, 4, 6)
BY_RANK = {1: SIGNALS, 2: IMAGES, 3: VOLUMES}

ELEMENTWISE = """
    Identity(3,x=1) ReLU() ReLU(True) ReLU6() ReLU6(True) SELU() SiLU(True) Mish() Hardsigmoid(True)
    Hardswish() Sigmoid() Tanh() LogSigmoid() Softsign() Tanhshrink() ELU() ELU(0.5,True) CELU(2.0)
    Hardshrink(0.3) Softshrink() Softmax(1) Softmin(0) LogSoftmax(-1) GLU() GELU() GELU('tanh') LeakyReLU()
    LeakyReLU(0.2,True) Threshold(0.1,2.0) Hardtanh(-0.5,0.7,True) Softplus(2.0,1.0) PReLU() PReLU(4,0.1)
    Dropout() Dropout(0.2,True) Linear(4,3) Linear(4,3,False) Linear(4,0) Unflatten(1,(2,2)) LayerNorm(4)
    RReLU() RReLU(0.1,0.9,True) AlphaDropout(0.3) SyncBatchNorm(4) LazyLinear(3) LazyLinear(2,False)
    DataParallel(Linear(4,2)) SyncBatchNorm.convert_sync_batchnorm(BatchNorm1d(4,0.1,bias=False))
    LayerNorm([5,4],bias=False) LayerNorm(4,1e-2,False) RMSNorm(4) RMSNorm(4,1e-2,False) BatchNorm1d(4)
"""
FOR_EACH_RANK = """
    Conv#d(4,6,3) Conv#d(4,6,2,2,1,2,2,False) Conv#d(4,2,3,padding='same',dilation=2)
    Conv#d(4,2,2,padding='same',padding_mode='reflect') Conv#d(4,2,3,padding='valid',padding_mode='replicate')
    Conv#d(4,2,3,padding=1,padding_mode='circular') ConvTranspose#d(4,6,3)
    ConvTranspose#d(4,6,3,2,1,1,2,False,2) MaxPool#d(2) MaxPool#d(3,2,1,ceil_mode=True)
    MaxPool#d(2,1,0,2,True) AvgPool#d(2) AvgPool#d(3,2,1,True,False) AdaptiveAvgPool#d(3) AdaptiveMaxPool#d(3)
    AdaptiveMaxPool#d(2,True) Dropout#d(0.4) ZeroPad#d(1) ConstantPad#d(2,1.5) ReflectionPad#d(2)
    ReplicationPad#d(1) CircularPad#d(2) BatchNorm#d(4) BatchNorm#d(4,1e-2,None,bias=False)
    BatchNorm#d(4,affine=False,track_running_stats=False) InstanceNorm#d(4)
    InstanceNorm#d(4,1e-2,0.3,True,True) LPPool#d(2,3,2,True) LazyConv#d(6,3,groups=2)
    LazyConvTranspose#d(6,3,2,groups=2,bias=False) LazyBatchNorm#d() LazyBatchNorm#d(affine=False)
    LazyInstanceNorm#d() Upsample(scale_factor=#.5)
"""
ON_IMAGES = """
    Flatten() Flatten(0,2) GroupNorm(2,4) GroupNorm(4,4,affine=False) GroupNorm(1,4,bias=False)
    AvgPool2d((2,3),divisor_override=5) AdaptiveAvgPool2d((None,2)) ZeroPad2d((1,0,2,-1))
    Conv2d(4,2,(4,3),padding='same',padding_mode='replicate')
    Conv2d(4,2,(1,3),(2,1),(0,2),padding_mode='reflect') Softmax2d() FeatureAlphaDropout() ChannelShuffle(2)
    PixelShuffle(2) LocalResponseNorm(2,0.5) Unfold((2,3),1,1,2) FractionalMaxPool2d(2,3)
    Upsample((4,9),mode='bicubic',align_corners=True) UpsamplingNearest2d(5)
    UpsamplingBilinear2d(scale_factor=(2,3))
"""
CASES = [
    *((layer, [VECTORS]) for layer in ELEMENTWISE.split()),
    *(
        (layer.replace("#", str(rank)), [BY_RANK[rank]])
        for layer in FOR_EACH_RANK.split()
        for rank in BY_RANK
    ),
    *((layer, [IMAGES]) for layer in ON_IMAGES.split()),
    ("InstanceNorm1d(4,affine=True)", [SIGNALS[1:]]),
    ("PixelUnshuffle(2)", [(2, 4, 6)]),
    ("Fold(4,2,stride=2)", [(2, 8, 4)]),
    ("FractionalMaxPool3d(2,None,0.5,True)", [VOLUMES]),
    ("CosineSimilarity(0)", [VECTORS] * 2),
    ("PairwiseDistance(1.5,keepdim=True)", [VECTORS] * 2),
    ("TransformerEncoderLayer(4,2,8)", [(5, 3, 4)]),
    ("TransformerEncoderLayer(4,2,8,0.2,GELU(),1e-2,True,True)", [(5, 3, 4)]),
    ("TransformerDecoderLayer(4,1,8)", [(5, 3, 4), (2, 3, 4)]),
    ("TransformerEncoder(TransformerEncoderLayer(4,2,8),2,LayerNorm(4))", [VECTORS]),
    ("TransformerDecoder(TransformerDecoderLayer(4,2,8),2)", [VECTORS] * 2),
    ("Transformer(4,2,1,2,8)", [(5, 3, 4), (2, 3, 4)]),
    ("Bilinear(4,2,3)", [VECTORS, (5, 2)]),
    ("Bilinear(4,2,3,False)", [VECTORS, (5, 2)]),
]

# Each loss with a kind of value for each operand.
LOSSES = {
    "L1Loss()": "real real",
    "MSELoss(reduction='sum')": "real real",
    "MSELoss(size_average=False)": "real real",
    "L1Loss(reduce=False)": "real real",
    "SmoothL1Loss(beta=0.5)": "real real",
    "HuberLoss('none',0.5)": "real real",
    "SoftMarginLoss()": "real sign",
    "KLDivLoss(reduction='batchmean')": "real chance",
    "KLDivLoss(reduction='sum',log_target=True)": "real real",
    "NLLLoss(weight,ignore_index=1)": "real label",
    "CrossEntropyLoss()": "real label",
    "CrossEntropyLoss(weight,ignore_index=2,reduction='none',label_smoothing=0.1)": "real label",
    "BCELoss(weight)": "chance chance",
    "BCEWithLogitsLoss(weight,pos_weight=weight*2)": "real chance",
    "MarginRankingLoss()": "real real sign",
    "MarginRankingLoss(0.5,reduction='sum')": "real real sign",
    "HingeEmbeddingLoss()": "real sign",
    "CosineEmbeddingLoss(0.1)": "real real row_sign",
    "TripletMarginLoss(0.5,1.0,swap=True)": "real real real",
    "TripletMarginWithDistanceLoss(margin=0.5,swap=True)": "real real real",
    "MultiMarginLoss(2,0.5,weight)": "real label",
    "MultiLabelMarginLoss()": "real labels",
    "MultiLabelSoftMarginLoss(weight)": "real chance",
    "NLLLoss2d(weight)": "real label",
    "PoissonNLLLoss(False,True)": "chance chance",
    "GaussianNLLLoss(full=True)": "real real chance",
    "CTCLoss(3,'sum')": "real two_labels five two",
    "LinearCrossEntropyLoss(4,4,bias=True,weight=weight)": "real label",
}
ATTENTION = [
    "",
    "bias=False",
    "0.3",
    "add_bias_kv=True,add_zero_attn=True",
    "kdim=3,vdim=5",
    "batch_first=True",
]


def build(library, text):
    return eval(text, {**vars(library.nn), "weight": library.tensor([0.5, 1.0, 2.0, 1.5])})


def exercise(library, layer, *inputs, **options):
    """All that can be seen of `layer` over two calls in training and one in evaluation."""
    seen = [
        repr(layer),
        {
            name: tensor.clone()
            for name, tensor in layer.state_dict().items()
            if not library.nn.parameter.is_lazy(tensor)
        },
    ]
    for training in (True, True, False):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        outputs = layer.train(training)(*(leaf.clone() for leaf in leaves), **options)
        main = outputs[0] if isinstance(outputs, tuple) else outputs
        main.backward(library.rand(main.shape))
        seen += [outputs, [leaf.grad for leaf in leaves]]
    return seen, layer.state_dict(), {name: p.grad for name, p in layer.named_parameters()}


def named(value):
    return value.__name__ if inspect.isroutine(value) else value


def layer_classes():
    return [name for name, value in vars(davy.nn).items() if inspect.isclass(value) and name != "Module"]


@pytest.mark.parametrize(("text", "shapes"), CASES, ids=[text for text, _ in CASES])
def test_layer(text, shapes):
    check(
        lambda lib: exercise(lib, build(lib, text), *(lib.randn(shape) for shape in shapes)), tolerance=1e-4
    )


@pytest.mark.parametrize("text", [*(text for text, _ in CASES), *LOSSES])
def test_layer_keeps_its_settings_under_pytorchs_names(text):
    ours, theirs = build(davy, text), build(torch, text)
    for name, value in vars(theirs).items():
        assert isinstance(value, dict | RemovableHandle) or named(getattr(ours, name)) == named(value), name
    assert type(ours).__module__.removeprefix("davy") == type(theirs).__module__.removeprefix("torch")


@pytest.mark.parametrize("text", LOSSES)
def test_loss(text):
    def program(lib):
        kinds = {
            "real": lambda: lib.randn(VECTORS),
            "chance": lambda: lib.rand(VECTORS) * 0.9 + 0.05,
            "sign": lambda: lib.randint(2, VECTORS) * 2 - 1,
            "row_sign": lambda: lib.randint(2, VECTORS[:1]) * 2 - 1,
            "label": lambda: lib.randint(4, VECTORS[:1]),
            "labels": lambda: lib.randint(-1, 4, VECTORS),
            "two_labels": lambda: lib.randint(3, (2,)),
            "five": lambda: [5],
            "two": lambda: [2],
        }
        first, *others = (kinds[kind]() for kind in LOSSES[text].split())
        loss = build(lib, text)
        value = loss(first.requires_grad_(), *others)
        value.sum().backward()
        return repr(loss), loss.state_dict(), value, first.grad

    check(program)


@pytest.mark.parametrize(
    "options", ["", "padding_idx=-2", "max_norm=1.0,norm_type=1.0", "scale_grad_by_freq=True"]
)
def test_embedding(options):
    check(lambda lib: exercise(lib, build(lib, f"Embedding(6,3,{options})"), lib.randint(6, (4, 5))))


@pytest.mark.parametrize("options", ["", "mode='max',padding_idx=-2", "1.0,1.0,mode='sum'"])
def test_embedding_bag(options):
    check(lambda lib: exercise(lib, build(lib, f"EmbeddingBag(6,3,{options})"), lib.randint(6, (4, 5))))
    check(lambda lib: lib.nn.EmbeddingBag.from_pretrained(lib.randn(4, 3)).weight.requires_grad)


@pytest.mark.parametrize("rank", BY_RANK)
def test_unpooling(rank):
    def program(lib):
        pooled = build(lib, f"MaxPool{rank}d(2,return_indices=True)")(lib.randn(BY_RANK[rank]))
        return exercise(lib, build(lib, f"MaxUnpool{rank}d(2)"), *pooled, output_size=BY_RANK[rank])

    check(program)


@pytest.mark.parametrize("batch", [(), (20,)])
def test_adaptive_softmax(batch):
    def program(lib):
        layer, rows = lib.nn.AdaptiveLogSoftmaxWithLoss(8, 10, [2, 5], 2.0, True), lib.randn(20, 8) * 4
        seen = exercise(lib, layer, lib.randn((*batch, 8)), lib.randint(10, batch))
        return seen, layer.log_prob(rows), layer.predict(rows)

    check(program, tolerance=1e-4)


def test_the_outdated_response_norm():
    # PyTorch's own keeps the first channel in every window.
    names = {davy: "CrossMapLRN2d", torch: "LocalResponseNorm"}
    check(lambda lib: build(lib, f"{names[lib]}(3,0.5)")(lib.randn(IMAGES)))


def test_the_outdated_container():
    check(lambda lib: (repr(held := build(lib, "Container(a=Linear(1,2))")), held.state_dict()))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [*CASES, *((f"utils.{norm}_norm(Linear(4,3))", [VECTORS]) for norm in ("weight", "spectral"))],
)
def test_a_layer_that_pytorch_pickled_works(text, shapes):
    theirs, file = build(torch, text), io.BytesIO()
    torch.save(theirs, file)
    layers = {torch: theirs, davy: davy.load(io.BytesIO(file.getvalue()), weights_only=False)}
    check(lambda lib: exercise(lib, layers[lib], *(lib.randn(shape) for shape in shapes)), tolerance=1e-4)


def test_a_pretrained_embedding_is_frozen_and_shares_its_table():
    def program(lib):
        layer = lib.nn.Embedding.from_pretrained(table := lib.randn(4, 3), padding_idx=1)
        table.mul_(2)
        return repr(layer), layer(lib.arange(4)), layer.weight.requires_grad

    check(program)


@pytest.mark.parametrize("options", ATTENTION)
@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("call", ["plain", "masks", "per_head", "causal"])
def test_attention(options, batched, call):
    def program(lib):
        layer, batch = build(lib, f"MultiheadAttention(8,2,{options})"), (3,) * batched
        for bias in (layer.in_proj_bias, layer.out_proj.bias) if "bias=False" not in options else ():
            lib.nn.init.uniform_(bias)
        shapes = [(4, 8), (5, layer.kdim), (5, layer.vdim)]
        inputs = [lib.randn((*batch, n, w) if layer.batch_first else (n, *batch, w)) for n, w in shapes]
        future = lib.arange(5) > lib.arange(4).unsqueeze(1)
        padded = lib.arange(5) > lib.randint(1, 5, (*batch, 1))
        calls = {
            "plain": {},
            "masks": dict(attn_mask=future, key_padding_mask=padded, need_weights=False),
            "per_head": dict(attn_mask=lib.randn(6 if batched else 2, 4, 5), average_attn_weights=False),
            "causal": dict(attn_mask=future, is_causal=True, need_weights="add_" in options),
        }
        return exercise(lib, layer, *inputs, **calls[call])

    check(program, tolerance=1e-4)


def test_self_attention_then_dropout_drops_the_same_units():
    def program(lib):
        x = lib.randn(3, 4, 8)
        return lib.nn.Dropout()(lib.nn.MultiheadAttention(8, 2, batch_first=True)(x, x, x)[0])

    check(program)


def test_a_transposed_convolution_reaches_a_given_size():
    check(
        lambda lib: exercise(lib, lib.nn.ConvTranspose2d(4, 2, 3, 2), lib.randn(IMAGES), output_size=(14, 15))
    )


@pytest.mark.parametrize("name", layer_classes())
def test_signature(name):
    def program(lib):
        parameters = inspect.signature(getattr(lib.nn, name)).parameters.values()
        return [
            (p.name, p.kind, named(p.default)) for p in parameters if p.name not in ("min_value", "max_value")
        ]

    check(program, tolerance=0)


ELSEWHERE = {
    "in this file, by a test of its own": """
        Embedding EmbeddingBag MultiheadAttention MaxUnpool1d MaxUnpool2d MaxUnpool3d Container
        AdaptiveLogSoftmaxWithLoss CrossMapLRN2d""",
    "test_module.py": "Module Sequential ModuleList ModuleDict Parameter ParameterList ParameterDict Buffer",
    "test_rnn.py": "RNN GRU LSTM RNNBase RNNCell GRUCell LSTMCell RNNCellBase",
    "test_lazy.py": "UninitializedParameter UninitializedBuffer",
    "test_functional.py": "LinearCrossEntropyOptions",
}


def test_every_class_of_pytorchs_has_a_case():
    tried = {text.partition("(")[0] for text in [*(text for text, _ in CASES), *LOSSES]}
    classes = {name for name, value in vars(torch.nn).items() if inspect.isclass(value) and name[0] != "_"}
    assert classes == {*layer_classes(), "Module"}
    assert classes - tried == set(" ".join(ELSEWHERE.values()).split())


@pytest.mark.parametrize("place", ["", ".functional", ".init", ".utils", ".Module"])
def test_every_public_name_has_a_docstring(place):
    holder = eval(f"davy.nn{place}")
    members = {name: getattr(holder, name, None) for name in dir(holder) if name[0] != "_"}
    ours = {name: value for name, value in members.items() if getattr(value, "__module__", "")[:4] == "davy"}
    assert [name for name, value in ours.items() if not value.__doc__] == []


@pytest.mark.parametrize(
    "text", ["Linear(4,3)", "Conv2d(4,2,3)", "BatchNorm2d(4)", "Embedding(5,2,1)", "LayerNorm(4)"]
)
def test_layers_on_the_meta_device_draw_no_numbers(text):
    def program(lib):
        with lib.device("meta"):
            layer = build(lib, text)
        return layer.state_dict(), lib.rand(3)

    check(program)


def test_layers_look_their_initialisers_up_late(monkeypatch):
    monkeypatch.setattr(davy.nn.init, "kaiming_uniform_", lambda tensor, a: tensor.detach().fill_(7))
    assert davy.nn.Linear(1, 2).weight.tolist() == [[7], [7]]


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("Conv2d(4,6,3,groups=4)", "groups"),
        ("Conv2d(4,6,3,groups=0)", "0"),
        ("Conv1d(4,6,3,2,'same')", "stride"),
        ("Conv1d(4,6,3,padding='full')", "full"),
        ("Conv1d(4,6,3,padding_mode='mirror')", "mirror"),
        ("ConvTranspose1d(4,6,3,padding_mode='reflect')", "reflect"),
        ("ConvTranspose1d(1,1,3,2)(weight.view(1,4),[12])", "9 to 10"),
        ("Dropout(1.5)", "1.5"),
        ("GroupNorm(3,4)", "3"),
        ("Hardtanh(1,0)", "min_val"),
        ("Embedding(4,2,4)", "padding_idx"),
        ("Linear(-1,2)", "-1"),
        ("Unflatten(1,(2.0,2))", "2.0"),
        ("Tanh(3)", "3"),
        ("BatchNorm2d(4)(weight)", "4D"),
        ("InstanceNorm1d(3,affine=True)(weight.view(1,1,4))", "3 channels"),
        ("MultiheadAttention(8,3)", "num_heads 3"),
        ("MultiheadAttention(2,1)(*[weight.view(1,4)]*3)", "widths"),
        ("MultiheadAttention(4,1)(*[weight.view(1,4)]*3,attn_mask=weight.view(2,2))", "(2, 2)"),
        ("MultiheadAttention(4,1)(*[weight.view(1,4)]*3,is_causal=True)", "attn_mask"),
    ],
)
def test_bad_arguments(text, word):
    check_raises(lambda lib: build(lib, text), match=re.escape(word))


def test_a_refused_batch_is_not_counted():
    layer = davy.nn.BatchNorm1d(3)
    with pytest.raises(ValueError):
        layer(davy.ones(1, 3))
    assert layer.num_batches_tracked.item() == 0
