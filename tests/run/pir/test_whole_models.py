"""Three real architectures, loaded and fine-tuned in a process that has never seen their classes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import hubdesc
from benchmarks.graphs import TAGS, VOCABULARY, Tagger, TiedEncoder

# Run on the original by this process, and on the loaded layer by the other.
FINE_TUNE = """
import numpy as np, paddle, hubdesc

def fine_tune(model, data):
    batches = [[paddle.to_tensor(data[key]) for key in data if key.startswith(f"{i}.")] for i in range(10)]
    model.eval()
    before = model(*batches[0][:-1]).numpy()
    model.train()
    clip = paddle.nn.ClipGradByGlobalNorm(1.0)
    optimizer = hubdesc.make_optimizer(paddle.optimizer.Momentum, model, learning_rate=0.01, grad_clip=clip)
    for *inputs, labels in batches:
        paddle.nn.functional.cross_entropy(model(*inputs), labels).backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    return {"before": before, "after": model(*batches[0][:-1]).numpy(), **state}
"""
ELSEWHERE = """
import pickle, sys
from fine_tuning import fine_tune, hubdesc, np

def no_pickle(event, arguments):
    assert event != "pickle.find_class"

sys.addaudithook(no_pickle)
pickle.load = pickle.loads = None
for name in sys.argv[1:]:
    np.savez(f"{name}-result.npz", **fine_tune(hubdesc.load(name).to_layer(), np.load(f"{name}.npz")))
assert "benchmarks.graphs" not in sys.modules
"""
IDS = InputSpec([None, None], "int64")


def images(random, step):
    return random.normal(size=(4 + step % 2, 3, 32, 32)).astype("float32"), random.integers(
        0, 10, 4 + step % 2
    )


def sentences(random, step):
    ids = random.integers(0, VOCABULARY, (2 + step % 3, 4 + step))
    return ids, ids


def tagged(random, step):
    ids, _ = sentences(random, step)
    return ids, random.integers(1, ids.shape[1] + 1, len(ids)), ids % TAGS


# How to build it, its inputs, a batch, the layer to freeze and the one to slow down.
CASES = {
    "resnet": (
        lambda: paddle.vision.models.resnet18(num_classes=10),
        [InputSpec([None, 3, 32, 32])],
        images,
        ("layer1", "layer2"),
    ),
    "encoder": (lambda: TiedEncoder(32, 2, dropout=0.0), [IDS], sentences, ("positions", "encoder")),
    "tagger": (lambda: Tagger(16, dropout=0.0), [IDS, InputSpec([None], "int64")], tagged, ("words", "lstm")),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    (folder / "fine_tuning.py").write_text(FINE_TUNE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        from fine_tuning import fine_tune
    originals = {}
    for name, (build, specs, batch, (frozen, slow)) in CASES.items():
        paddle.seed(0)
        model = build()
        hubdesc.select(model, frozen).setattr("trainable", False)
        hubdesc.select(model, slow).set(learning_rate=0.1, regularizer=paddle.regularizer.L2Decay(0.01))
        random = np.random.default_rng(0)
        data = {f"{step}.{i}": part for step in range(10) for i, part in enumerate(batch(random, step))}
        np.savez(folder / f"{name}.npz", **data)
        hubdesc.save(model, folder / name, input_spec=specs)
        originals[name] = fine_tune(model, data)
    script = f"import sys; sys.path.append({str(Path(hubdesc.__file__).parents[1])!r})\n{ELSEWHERE}"
    done = subprocess.run([sys.executable, "-c", script, *CASES], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name: (originals[name], np.load(folder / f"{name}-result.npz")) for name in CASES}


@pytest.mark.filterwarnings("ignore:When training")
@pytest.mark.parametrize("name", CASES)
def test_predicts_and_fine_tunes_as_the_original_class_does(runs, name):
    expected, actual = runs[name]
    assert set(actual) == set(expected)
    assert np.abs(expected["after"] - expected["before"]).max() > 1e-3
    for key, wanted in expected.items():
        np.testing.assert_allclose(actual[key], wanted, rtol=0, atol=1e-6, err_msg=key)
