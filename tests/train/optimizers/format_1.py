"""How release 1 wrote tests/data/format-1/optimizers. The files are never made again."""

import shutil
import tempfile

import numpy as np

import hubdesc
from tests.train.optimizers.custom import UNDESCRIBED
from tests.train.optimizers.scenarios import SCENARIOS, train, tuned_net

# These hold a lambda or a class of the user's, so they can only fill an optimizer.
FILLED_ONLY = {name.replace(" ", "-"): build for name, (build, _) in UNDESCRIBED.items()}
SAMPLES = SCENARIOS | FILLED_ONLY


def go_on(model, optimizer):
    """The rate of each of the steps 5 to 9, and then the model's values."""
    rates = []
    for step in range(5, 10):
        rates.append(optimizer.get_lr())
        train(model, optimizer, [step])
    values = [tensor.numpy().ravel() for tensor in model.state_dict().values()]
    return np.array(rates), np.concatenate(values)


def write(folder):
    """One archive holds all the modules, which are much alike."""
    results = []
    with tempfile.TemporaryDirectory() as modules:
        for name, build in SAMPLES.items():
            model = tuned_net()
            optimizer = build(model)
            train(model, optimizer, range(5))
            hubdesc.save(model, f"{modules}/{name}", optimizer=optimizer)
            results.append(go_on(model, optimizer))
        shutil.make_archive(folder / "modules", "xztar", modules)
    rates, values = zip(*results, strict=True)
    np.savez_compressed(folder / "expected.npz", names=list(SAMPLES), rates=rates, values=values)
