"""The readers, as functions of bytes. Each must return or raise a HubDescError."""

import contextlib
import dataclasses
import functools
import io
import shutil
import tarfile
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import hubdesc
from hubdesc.cli import output, settings
from hubdesc.descriptor import wire_form
from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.formats import paddlehub, weight_files
from hubdesc.formats.native import layout
from hubdesc.graph.fluid import source as fluid_graph
from hubdesc.overview import Outline
from hubdesc.store import archives
from hubdesc.store.files import naming
from hubdesc.store.trees import Landing
from hubdesc.values.sameness import same
from hubdesc.wire import envelope_pb2, fluid_pb2, paddlehub_pb2
from tests import examples
from tests.fuzz import companions, foreign, modules, mutation, pytorch, stores
from tests.fuzz.foreign import cut_somewhere
from tests.fuzz.modules import HEADER, sealed

REGISTRY = examples.registry()
MODULES = sorted(examples.PADDLEHUB.glob("*/module"))


@dataclasses.dataclass
class Target:
    read: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    mutate: Callable | None = None  # changes one part, and leaves the rest parsable

    def __call__(self, data):
        """Whether the input was accepted."""
        with warnings.catch_warnings(), contextlib.suppress(hubdesc.HubDescError):
            warnings.simplefilter("ignore")
            self.read(data)
            return True
        return False


def by_field(*schemas):
    return functools.partial(mutation.mutate_message, schemas)


def read_value(payload):
    data = sealed(1, payload)
    value = hubdesc.loads(data, build=False)
    try:
        again = hubdesc.loads(hubdesc.dumps(value), build=False)
    except hubdesc.HubDescError as error:
        raise AssertionError("a value that was read cannot be written") from error
    assert same(again, value)
    with contextlib.redirect_stdout(io.StringIO()):
        output.say_json(value)
    if b"Decay" not in payload and b"Clip" not in payload:  # these would import Paddle
        hubdesc.loads(data, registry=REGISTRY)


def value_seeds():
    packed = [hubdesc.dumps(value, registry=REGISTRY) for value in examples.every_kind_of_value().values()]
    keyed = [
        envelope_pb2.Envelope(value=hubdesc.module_desc_pb2.FlexibleData.FromString(path.read_bytes()))
        for path in sorted(examples.PADDLEHUB.glob("values/flexible_double_[34]*.pb"))
    ]
    return [data[HEADER:] for data in packed] + [message.SerializeToString() for message in keyed]


def read_descriptor(payload):
    desc, manifest = wire_form.read(ModuleDesc, sealed(2, payload), REGISTRY, 10**6)
    if manifest:
        layout.check_manifest(manifest)
    Outline(desc, desc.params).rows()
    assert all(map(str, hubdesc.diff(desc, examples.full_descriptor())))
    assert hubdesc.ModuleDesc.from_bytes(desc.to_bytes(registry=REGISTRY), registry=REGISTRY) == desc


def descriptor_seeds():
    with tempfile.TemporaryDirectory() as folder:
        hubdesc.load(examples.PADDLEHUB / "word2vec" / "module").save(folder)
        stored = Path(folder, "hubdesc.pb").read_bytes()
    return [examples.full_descriptor().to_bytes()[HEADER:], stored[HEADER:]]


GENERATIONS = ("mlp_float", "senta_cnn_mini", "rich_meta")


@functools.cache
def graph_of(name, prefix):
    stored = (examples.PADDLEHUB / name / "module" / "model" / "__model__").read_bytes()
    return fluid_graph.parse_graph(fluid_graph.strip_prefix(stored, prefix))


def read_paddlehub(data):
    old = paddlehub.parse_descriptor(data)
    name = GENERATIONS[("flexible_float", "flexible_double", "module_attr").index(old.generation)]
    graph = graph_of(name, "@HUB_rich_meta@" if name == "rich_meta" else "@HUB@")
    desc = paddlehub.to_module_desc(old, graph, REGISTRY)
    assert hubdesc.ModuleDesc.from_bytes(desc.to_bytes(registry=REGISTRY), registry=REGISTRY) == desc


def read_fluid_graph(data):
    program = fluid_graph.strip_prefix(data, "@HUB@")
    graph = fluid_graph.parse_graph(program)
    sides = ([hubdesc.TensorSpec(name) for name in names] for names in (graph.feeds, graph.fetches))
    desc = hubdesc.ModuleDesc(
        params={
            name: hubdesc.ParamSpec(shape=v.shape) for name, v in weight_files.weight_variables(graph).items()
        },
        signatures={"all": hubdesc.Signature(**dict(zip(("inputs", "outputs"), sides, strict=True)))},
    )
    cut_somewhere(StoredGraph("fluid", {"program.pb": program}), desc)


def graph_seeds():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [hubdesc.load(module)._contents.graph().parts["program.pb"] for module in MODULES]


def read_archive(data):
    with tempfile.TemporaryDirectory() as folder, naming("archive"):
        tree = archives.ArchiveTree(io.BytesIO(data), Landing(Path(folder, "out")), "archive", lazily=False)
        for path in tree.paths():
            tree.fetch(path)
        assert [path.name for path in Path(folder).iterdir()] == ["out"]


def archive_seeds():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m", "assets").mkdir(parents=True)
        Path(folder, "m", "assets", "词表").write_text("abc" * 50)
        made = [shutil.make_archive(f"{folder}/a", kind, folder, "m") for kind in ("zip", "gztar")]
        return [Path(path).read_bytes() for path in made]


def tar_seeds():
    def packed(dialect):
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=dialect) as archive:
            for name in ("m/a", "m/词表/" + "b" * 100):
                entry = tarfile.TarInfo(name)
                entry.size = 3
                archive.addfile(entry, io.BytesIO(b"abc"))
        return file.getvalue().rstrip(b"\0").ljust(8 * tarfile.BLOCKSIZE, b"\0")

    return [packed(dialect) for dialect in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]


def walk_path(data):
    path = data.decode(errors="surrogateescape")
    root = SimpleNamespace(layers=[SimpleNamespace(w=[1, 2]), (3, 4)], heads={"en": {0: "x"}}, name="abc")
    hubdesc.rhasattr(root, path)
    hubdesc.rgetattr(root, path, None)
    with contextlib.suppress(hubdesc.HubDescError):
        hubdesc.igetattr(root, path)
    hubdesc.rgetattr(root, path)


def parse_setting(data):
    text = data.decode(errors="surrogateescape")
    with contextlib.suppress(hubdesc.HubDescError):
        settings.parse_info([text])
    hubdesc.ParamSpec(**settings.parse_attributes([text]))


SETTINGS = (
    *("trainable=no", "learning_rate=1E-7", "regularizer=L2Decay(1e-7)", "clip=none", "version=1.10"),
    *("clip=ClipGradByGlobalNorm(1, group_name='a', auto_skip_clip=true)", "clip=ClipGradByValue(5, -1)"),
)
_BY_SUFFIX = {
    ".pdmodel": by_field(fluid_pb2.ProgramDesc),
    ".json": mutation.mutate_json,
    **dict.fromkeys((".pdopt", ".metadata", ".distcp", ".info"), mutation.mutate_pickle),
}
TARGETS = {
    "values": Target(read_value, value_seeds, by_field(envelope_pb2.Envelope)),
    "descriptors": Target(read_descriptor, descriptor_seeds, by_field(envelope_pb2.Envelope)),
    "paddlehub": Target(
        read_paddlehub,
        lambda: [(examples.PADDLEHUB / n / "module" / "module_desc.pb").read_bytes() for n in GENERATIONS],
        by_field(paddlehub_pb2.AttrDesc, paddlehub_pb2.DoubleDesc, paddlehub_pb2.FloatDesc),
    ),
    "weight_files": Target(
        lambda data: weight_files.read_header(io.BytesIO(data)),
        lambda: [path.read_bytes() for path in sorted(MODULES[3].glob("model/*.b_0"))],
    ),
    "fluid_graphs": Target(read_fluid_graph, graph_seeds, by_field(fluid_pb2.ProgramDesc)),
    "attribute_paths": Target(walk_path, lambda: [b"layers[0].w[-1]", b'heads["en"][0]', b"layers.1.0"]),
    "settings": Target(parse_setting, lambda: [text.encode() for text in SETTINGS]),
    "archives": Target(read_archive, archive_seeds),
    "tar_headers": Target(read_archive, tar_seeds, mutation.mutate_tar),
    "signatures": Target(companions.check_signature, companions.signature_seeds),
    "writer_records": Target(companions.save_over_record, companions.record_seeds, mutation.mutate_json),
    "store_indexes": Target(stores.read_index, stores.index_seeds, mutation.mutate_json),
    "store_names": Target(stores.read_names, stores.names_seeds, mutation.mutate_json),
    "requirements": Target(
        stores.read_requirement, lambda: [b"lac>=1,<2", "词法==1!2.0rc1+a".encode(), b"a~=1.2"]
    ),
    "runs": Target(modules.restore_run, modules.run_seeds, by_field(envelope_pb2.Envelope)),
    "restored_optimizers": Target(modules.restore_pdopt, modules.pdopt_seeds, mutation.mutate_pickle),
    "adapters": Target(modules.open_adapter, modules.adapter_seeds, by_field(envelope_pb2.Envelope)),
    "stored_graphs": Target(modules.cut_stored_graph, modules.graph_seeds, mutation.mutate_json),
    "pickles": Target(
        functools.partial(foreign.open_file, "model.pdparams"), foreign.pickle_seeds, mutation.mutate_pickle
    ),
    "pytorch": Target(functools.partial(foreign.open_file, "model.pt"), pytorch.seeds, pytorch.mutate),
    "safetensors": Target(
        functools.partial(foreign.open_file, "model.safetensors"),
        foreign.safetensors_seeds,
        mutation.mutate_safetensors,
    ),
    **{
        name: Target(file.open_folder, file.seeds, _BY_SUFFIX.get(Path(file.name).suffix))
        for name, file in foreign.FILES_OF_FOLDERS.items()
    },
}
