"""Every optimizer and schedule that release 1 stored goes on as it did there."""

import shutil

import numpy as np
import pytest

import hubdesc
from tests.examples import FORMAT_1
from tests.train.optimizers.format_1 import FILLED_ONLY, SAMPLES, go_on
from tests.train.optimizers.scenarios import Net

FOLDER = FORMAT_1 / "optimizers"
EXPECTED = dict(np.load(FOLDER / "expected.npz"))
NAMES = EXPECTED["names"].tolist()
# The norm cancels this bias, so its gradient is rounding error, which Adam scales up to whole steps.
NOISE = {"stem.bias", "norm._mean"}
# Under these schedules `head.bias` steps back to zero, where rounding picks the sign of its L1 penalty.
BACK_AT_ZERO = {"PiecewiseDecay", "InverseTimeDecay", "MultiStepDecay", "StepDecay", "ReduceOnPlateau"}
# A gradient's last bit moves the values by up to 4e-6, and by 3e-4 in LBFGS without a line search.
# A lost optimizer state moves them by 2.6e-4 or more, and by 0.3 there.
TOLERANCE, LBFGS_TOLERANCE = 2e-5, 3e-3

pytestmark = pytest.mark.filterwarnings("error::hubdesc.HubDescWarning", "ignore:When training")


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    shutil.unpack_archive(FOLDER / "modules.tar.xz", folder)
    return folder


def assert_goes_on(name, module, model, optimizer):
    assert model.head.bias.gradient_clip_attr.max == 0.01
    if not module.desc.optimizer.fields["parameter_clips"]:  # then release 1 trained without the clips
        hubdesc.select(model).set(clip=None)
    rates, values = go_on(model, optimizer)
    np.testing.assert_allclose(rates, EXPECTED["rates"][NAMES.index(name)], rtol=1e-12)
    # Another processor may round a kernel's last bit differently.
    noise = NOISE | {"head.bias"} if name in BACK_AT_ZERO else NOISE
    sound = np.concatenate([np.full(t.size, key not in noise) for key, t in model.state_dict().items()])
    tolerance = LBFGS_TOLERANCE if name == "LBFGS" else TOLERANCE
    np.testing.assert_allclose(values[sound], EXPECTED["values"][NAMES.index(name)][sound], atol=tolerance)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in FILLED_ONLY])
def test_rebuilt(modules, name):
    model, module = Net(seed=1), hubdesc.load(modules / name)
    module.restore(model)
    assert_goes_on(name, module, model, module.restore_optimizer(model))


@pytest.mark.parametrize("name", NAMES)
def test_filled(modules, name):
    model, module = Net(seed=1), hubdesc.load(modules / name)
    optimizer = SAMPLES[name](model)
    module.restore(model, optimizer=optimizer)
    assert_goes_on(name, module, model, optimizer)
