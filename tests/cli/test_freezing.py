import numpy as np

import hubdesc
from tests.building import write


def test_edit_freezes_and_unfreezes(run, tmp_path):
    names = ("bn.weight", "bn._mean", "bn._variance", "fc.weight")
    write(tmp_path, {name: np.ones(2, "f") for name in names})

    def flags():
        return [
            (spec.trainable, spec.use_global_stats) for spec in hubdesc.load(tmp_path).desc.params.values()
        ]

    run("edit", tmp_path, "--select", "bn", "--freeze")
    assert flags() == [(False, None), (False, True), (False, True), (True, None)]
    run("edit", tmp_path, "--unfreeze")
    assert flags() == [(True, None), (False, False), (False, False), (True, None)]
    run("edit", tmp_path, "--set", "use_global_stats=true")
    assert flags() == [(True, None), (False, True), (False, True), (True, None)]
    run("edit", tmp_path, "--set", "use_global_stats=none")
    assert flags() == [(True, None), (False, None), (False, None), (True, None)]
    assert "different values" in run("edit", tmp_path, "--freeze", "--unfreeze", status=2).err
