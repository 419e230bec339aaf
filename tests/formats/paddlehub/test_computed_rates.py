import warnings

import hubdesc
from hubdesc.wire import paddlehub_pb2
from tests.building import sample


def test_a_multiplier_that_paddlehub_did_not_store_is_not_made_up(tmp_path):
    file = sample("lac_mini", tmp_path) / "module_desc.pb"
    message = paddlehub_pb2.AttrDesc.FromString(file.read_bytes())
    stored = message.attr.map.data["param_attrs"].map.data["crfw"]
    stored.map.data["optimize_attr"].map.data["learning_rate"].Clear()
    file.write_bytes(message.SerializeToString())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*processor")
        module = hubdesc.load(file.parent)
    assert module.desc.params["crfw"].unrecorded == {"learning_rate"}
    layer = module.to_layer()
    hubdesc.select(layer).set(learning_rate=0.5)
    module.restore(layer)
    rates = {name: spec.learning_rate for name, spec in hubdesc.describe(layer).params.items()}
    assert (rates["crfw"], rates["word_emb"]) == (0.5, 2.0)
