"""Whole networks, with random weights, and files as PyTorch writes them now."""

import importlib.util

import numpy as np
import paddle
import peft
import pytest
import torch
import transformers
from paddle import nn
from torch import nn as tn

import hubdesc
from tests.examples import ROOT
from tests.slow.torch.comparing import assert_same_outputs, check_coming_in, check_going_out

CHECKS = pytest.mark.parametrize("check", [check_coming_in, check_going_out])


class Residual(tn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = tn.Conv2d(before, after, 3, stride, 1, bias=False), tn.BatchNorm2d(after)
        self.conv2, self.bn2 = tn.Conv2d(after, after, 3, 1, 1, bias=False), tn.BatchNorm2d(after)
        shortcut = tn.Conv2d(before, after, 1, stride, bias=False), tn.BatchNorm2d(after)
        self.downsample = tn.Sequential(*shortcut * (stride > 1))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    """Under torchvision's names."""
    model = tn.Sequential()
    model.conv1, model.bn1 = tn.Conv2d(3, 64, 7, 2, 3, bias=False), tn.BatchNorm2d(64)
    model.relu, model.pool = tn.ReLU(), tn.MaxPool2d(3, 2, 1)
    for index, width in enumerate((64, 128, 256, 512), 1):
        model.add_module(
            f"layer{index}", tn.Sequential(Residual(max(64, width // 2), width), Residual(width, width))
        )
    model.mean, model.flat, model.fc = tn.AdaptiveAvgPool2d(1), tn.Flatten(), tn.Linear(512, 512)
    return model


@CHECKS
def test_resnet18(check, tmp_path):
    images = np.random.default_rng(0).normal(size=(2, 3, 64, 64)).astype("float32")
    ours = paddle.vision.models.resnet18(num_classes=512)
    for (
        param
    ) in ours.parameters():  # Paddle's initial values, without trained norms, give outputs of hundreds
        param.set_value(param * (0.5 if param.ndim == 4 else 1))
    check(ours, resnet18(), [images], tmp_path)


class Bert(nn.Layer):
    """Of Paddle's own Transformer layers, as PaddleNLP's is."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.kinds = nn.Embedding(50, 16), nn.Embedding(16, 16), nn.Embedding(2, 16)
        self.norm = nn.LayerNorm(16, 1e-12)
        layer = nn.TransformerEncoderLayer(16, 2, 16, activation="gelu", layer_norm_eps=1e-12)
        self.encoder, self.pooler = nn.TransformerEncoder(layer, 2), nn.Linear(16, 16)

    def forward(self, ids):
        vectors = self.words(ids) + self.places(paddle.arange(ids.shape[1])) + self.kinds(ids * 0)
        states = self.encoder(self.norm(vectors))
        return paddle.concat([states, self.pooler(states[:, :1]).tanh()], axis=1)


class TheirBert(transformers.BertModel):
    def forward(self, ids):
        output = super().forward(ids)
        return torch.cat([output.last_hidden_state, output.pooler_output[:, None]], dim=1)


IN_A_BLOCK = {
    "self_attn.q_proj": "attention.self.query",
    "self_attn.k_proj": "attention.self.key",
    "self_attn.v_proj": "attention.self.value",
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}
OUT = {
    "words": "embeddings.word_embeddings",
    "places": "embeddings.position_embeddings",
    "kinds": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "pooler": "pooler.dense",
    **{f"encoder.layers.{n}.{k}": f"encoder.layer.{n}.{v}" for n in (0, 1) for k, v in IN_A_BLOCK.items()},
}
IN = {theirs: ours for ours, theirs in OUT.items()}
IDS = [np.arange(1, 21).reshape(2, 10)]


def their_bert():
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        num_hidden_layers=2, num_attention_heads=2, initializer_range=0.3, **sizes
    )
    return TheirBert(config)


@CHECKS
def test_bert(check, tmp_path):
    check(Bert(), their_bert(), IDS, tmp_path, rename=IN if check is check_coming_in else OUT)


def test_bert_through_the_folders_of_transformers(tmp_path):
    ours, theirs = Bert(), their_bert()
    theirs.save_pretrained(tmp_path)
    torch.save(their_bert().state_dict(), tmp_path / "pytorch_model.bin")
    hubdesc.load(tmp_path).restore(ours, layout="torch", rename=IN)
    assert_same_outputs(ours, theirs, IDS)
    hubdesc.export(ours := Bert(), tmp_path / "model.safetensors", layout="torch", rename=OUT, overwrite=True)
    assert_same_outputs(ours, TheirBert.from_pretrained(tmp_path), IDS)


@pytest.mark.filterwarnings("ignore")
def test_the_recorded_files_hold_what_torch_load_reads(tmp_path):
    spec = importlib.util.spec_from_file_location("record", ROOT / "tests/data/pytorch/record.py")
    spec.loader.exec_module(recorder := importlib.util.module_from_spec(spec))
    recorder.record(tmp_path)
    paths = [*tmp_path.glob("views*"), *ROOT.glob("tests/data/pytorch/views*")]
    for protocol in (3, 4, 5):
        for is_zip in (False, True):
            paths.append(tmp_path / f"{protocol}{is_zip}.pt")
            torch.save(
                recorder.views(), paths[-1], pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip
            )
    for path in paths:
        expected = torch.load(path, map_location="cpu", weights_only=False)
        assert {name: (a.dtype.name, a.tolist()) for name, a in hubdesc.load(path).weights.items()} == {
            name: (str(t.dtype)[6:], t.resolve_conj().resolve_neg().tolist()) for name, t in expected.items()
        }


@pytest.mark.parametrize("is_zip", [False, True])
def test_other_values_in_a_checkpoint(tmp_path, is_zip):
    tagged = torch.ones(2, 2)
    tagged.note = "an attribute"
    values = {"ids": np.arange(300, dtype="uint16"), "size": tagged.shape, "loss": np.float32(0.5)}
    table = {"StructuredToParameterName@@": {"weight": "w_0"}}  # as a script from Paddle leaves it
    torch.save(
        {"net": {"weight": tagged, **table}, **values},
        tmp_path / "a.pt",
        _use_new_zipfile_serialization=is_zip,
    )
    module = hubdesc.load(tmp_path / "a.pt")
    assert module.weights["weight"].tolist() == tagged.tolist() and hubdesc.verify(tmp_path / "a.pt")
    extra = module.desc.extra_info
    assert (extra["ids"].tolist(), extra["size"], extra["loss"]) == (list(range(300)), (2, 2), 0.5)


def test_parameters_as_the_oldest_releases_pickled_them(tmp_path):
    class Old:
        def __reduce__(self):
            return tn.Parameter, (), (torch.eye(2), None, None, True, False)

    torch.save({"weight": Old()}, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    expected = torch.load(tmp_path / "a.pt", weights_only=False)["weight"]
    assert hubdesc.load(tmp_path / "a.pt").weights["weight"].tolist() == expected.tolist() == [[1, 0], [0, 1]]


def test_an_adapter_of_linear_layers_goes_to_peft(tmp_path):
    class Adapted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.lora_B(self.lora_A(x))

    ours, theirs = nn.Sequential(("fc", Adapted(4, 4))), tn.Sequential()
    theirs.fc = tn.Linear(4, 4)
    ours.fc.lora_A, ours.fc.lora_B = (nn.Linear(4, 4, bias_attr=False) for _ in range(2))
    torch.save(theirs.state_dict(), tmp_path / "base.pt")
    hubdesc.load(tmp_path / "base.pt").restore(ours, layout="torch", exclude="*.lora_?")
    options = {"layout": "torch", "select": "*.lora_?", "rename": {"": "base_model.model"}}
    hubdesc.export(ours, tmp_path / "adapter_model.safetensors", **options)
    peft.LoraConfig(r=4, lora_alpha=4, target_modules=["fc"]).save_pretrained(tmp_path)
    assert_same_outputs(ours, peft.PeftModel.from_pretrained(theirs, tmp_path), [np.eye(4, dtype="float32")])
