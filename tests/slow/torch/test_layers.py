"""Each layer that both frameworks have, in both directions."""

import functools
import inspect

import numpy as np
import paddle
import pytest
import torch
from paddle import nn
from torch import nn as tn
from torch.nn.utils import parametrizations

import hubdesc
from tests.slow.torch.comparing import check_coming_in, check_going_out

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:enable_nested_tensor")

ROWS, STEPS = [(3, 4)], [(2, 3, 4)]
FIRST = {"batch_first": True}
# The name in paddle.nn and its arguments, the same for torch.nn, and the shapes of the inputs.
CASES = {}


def add(label, ours, theirs, shapes):
    CASES[label] = ours, theirs, shapes


def same(name, arguments, shapes, label="", ours=(), theirs=(), their_name=None):
    cls = getattr(tn, their_name or name.replace("1D", "1d").replace("2D", "2d").replace("3D", "3d"))
    make = functools.partial
    add(
        name + label,
        make(getattr(nn, name), *arguments, **dict(ours)),
        make(cls, *arguments, **dict(theirs)),
        shapes,
    )


same("Linear", (4, 4), ROWS)
same("Linear", (4, 5), ROWS, " oblong")
same("Bilinear", (4, 4, 4), ROWS * 2)
same("Embedding", (4, 4), None)
same("PReLU", (4,), ROWS)
same("LayerNorm", (4,), ROWS)
same("LayerNorm", ([4, 4],), [(2, 4, 4)], " over two axes")
same("GroupNorm", (2, 4), [(2, 4, 3)])
same("BatchNorm", (4,), [(2, 4, 3, 3)], their_name="BatchNorm2d")
for rank in (1, 2, 3):
    image = [(2, 4, *[4] * rank)]
    same(f"Conv{rank}D", (4, 4, 3), image)
    same(f"Conv{rank}DTranspose", (4, 4, 3), image, their_name=f"ConvTranspose{rank}d")
    same(f"BatchNorm{rank}D", (4,), image)
    same(f"InstanceNorm{rank}D", (4,), image, theirs={"affine": True})
same("BatchNorm1D", (4,), ROWS, " bare", {"weight_attr": False, "bias_attr": False}, {"affine": False})
for name in ("SimpleRNN", "GRU", "LSTM"):
    their_name = name.removeprefix("Simple")
    same(f"{name}Cell", (4, 4), ROWS, their_name=f"{their_name}Cell")
    same(name, (4, 4), STEPS, theirs=FIRST, their_name=their_name)
    both = {"bidirectional": True, **FIRST}
    same(name, (4, 4, 2), STEPS, " deep", {"direction": "bidirect"}, both, their_name)
same(
    "LSTM",
    (4, 4, 2),
    STEPS,
    " projected",
    {"direction": "bidirect", "proj_size": 3},
    {**both, "proj_size": 3},
)
attention = functools.partial(same, "MultiHeadAttention", (4, 2), their_name="MultiheadAttention")
attention(STEPS * 3, theirs=FIRST)
attention(STEPS * 3, " without biases", {"bias_attr": False}, {"bias": False, **FIRST})
OTHER_SIZES, KEYS = {"kdim": 5, "vdim": 4}, [(2, 3, 4), (2, 3, 5), (2, 3, 4)]
attention(KEYS, " of other sizes", OTHER_SIZES, OTHER_SIZES | FIRST)
same("TransformerEncoderLayer", (4, 2, 4), STEPS, theirs=FIRST)
same("TransformerDecoderLayer", (4, 2, 4), STEPS * 2, theirs=FIRST)
same("Transformer", (4, 2, 2, 2, 4), STEPS * 2, theirs=FIRST)
for name, shapes in (("TransformerEncoder", STEPS), ("TransformerDecoder", STEPS * 2)):
    add(
        name,
        lambda name=name: getattr(nn, name)(CASES[f"{name}Layer"][0](), 2),
        lambda name=name: getattr(tn, name)(CASES[f"{name}Layer"][1](), 2),
        shapes,
    )
add("compat Linear", lambda: paddle.compat.nn.Linear(4, 4), lambda: tn.Linear(4, 4), ROWS)
for label, sizes, shapes in (("", {}, STEPS * 3), (" of other sizes", OTHER_SIZES, KEYS)):
    pair = (functools.partial(each.MultiheadAttention, 4, 2, **sizes) for each in (paddle.compat.nn, tn))
    add(f"compat attention{label}", *pair, shapes)


def normed(norm, spelling, name, ours, theirs):
    make, make_theirs, shapes = CASES[name]
    add(
        f"{norm} {'new' if spelling is parametrizations else 'old'} {name} {theirs}",
        lambda: getattr(nn.utils, norm)(make(), **ours),
        lambda: getattr(spelling, norm)(make_theirs(), **theirs),
        shapes,
    )


for spelling in (tn.utils, parametrizations):
    for name in ("Linear", "Linear oblong"):
        for our_axis, their_axis in ((1, 0), (0, 1), (None, None)):
            normed("weight_norm", spelling, name, {"dim": our_axis}, {"dim": their_axis})
    for name, axis in (("Conv1D", 0), ("Conv1D", 2), ("Conv2DTranspose", 1)):
        normed("weight_norm", spelling, name, {"dim": axis}, {"dim": axis})
    for name in ("Linear", "Linear oblong", "Conv2D", "Conv2DTranspose", "Embedding"):
        normed("spectral_norm", spelling, name, {}, {})

NEW_SPECTRAL = {"orig": "original", "u": "0._u", "v": "0._v"}


@pytest.mark.parametrize("check", [check_coming_in, check_going_out])
@pytest.mark.parametrize("case", CASES)
def test_the_outputs_agree(case, check, tmp_path):
    make, make_theirs, shapes = CASES[case]
    random, ours, theirs, options = np.random.default_rng(0), make(), make_theirs(), {}
    inputs = [random.normal(size=shape).astype("float32") for shape in shapes] if shapes else [np.arange(4)]
    if case.startswith("spectral_norm"):  # until they have converged, u and v may scale the weight hugely
        for _ in range(20):
            ours(*map(paddle.to_tensor, inputs)), theirs(*map(torch.tensor, inputs))
    if case.startswith("spectral_norm new") and check is check_going_out:
        options["rename"] = {f"weight_{k}": f"parametrizations.weight.{v}" for k, v in NEW_SPECTRAL.items()}
    check(ours, theirs, inputs, tmp_path, **options)


def test_sync_batch_norm_has_the_tensors_of_the_plain_one(tmp_path):
    """Paddle does not run it on the CPU."""
    theirs = tn.SyncBatchNorm(4)
    theirs.running_var += torch.arange(4)
    torch.save(theirs.state_dict(), tmp_path / "a.pt")
    hubdesc.load(tmp_path / "a.pt").restore(ours := nn.SyncBatchNorm(4), layout="torch")
    hubdesc.export(ours, tmp_path / "b.safetensors", layout="torch")
    weights = hubdesc.load(tmp_path / "b.safetensors").weights
    assert {n: a.tolist() for n, a in weights.items()} == {
        n: t.tolist() for n, t in theirs.state_dict().items()
    }


REFUSED = {
    "AdaptiveLogSoftmaxWithLoss": [
        functools.partial(f.AdaptiveLogSoftmaxWithLoss, 4, 6, [3]) for f in (nn, tn)
    ],
    "spectral_norm": [lambda f=f: f.utils.spectral_norm(f.Linear(4, 4), dim=0) for f in (nn, tn)],
    "weight_norm": [lambda f=f: f.utils.weight_norm(f.Linear(4, 4), dim=0) for f in (nn, tn)],
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_mapped_is_refused_by_name(name, tmp_path):
    ours, theirs = (make() for make in REFUSED[name])
    torch.save(theirs.state_dict(), tmp_path / "a.pt")
    with pytest.raises(hubdesc.MismatchError, match=name):
        hubdesc.load(tmp_path / "a.pt").restore(ours, layout="torch")
    if name == "weight_norm":  # which is right for dim=1, so the shape is left for PyTorch to refuse
        with pytest.raises(RuntimeError, match="size mismatch for weight_g"):
            check_going_out(ours, theirs, [], tmp_path)
    else:
        with pytest.raises(hubdesc.UnsupportedError, match=name):
            hubdesc.export(ours, tmp_path / "b.safetensors", layout="torch")


WITHOUT_COUNTERPART = {"HSigmoidLoss", "SpectralNorm"}
MAKERS = {"create_parameter", "register_buffer", "Linear", "LayerNorm", "LayerList", "LSTMCell"}


def test_no_layer_with_tensors_is_forgotten():
    def has_tensors(cls):
        code = [inspect.unwrap(base.__init__) for base in cls.__mro__]
        return not MAKERS.isdisjoint(
            name for f in code if hasattr(f, "__code__") for name in f.__code__.co_names
        )

    classes = {cls for cls in vars(nn).values() if isinstance(cls, type) and issubclass(cls, nn.Layer)}
    names = {cls.__name__ for cls in classes if has_tensors(cls)}
    assert len(names) > 25
    assert names - {*CASES, *REFUSED, "SyncBatchNorm"} == WITHOUT_COUNTERPART
    assert WITHOUT_COUNTERPART.isdisjoint(vars(tn))
