"""Every private Paddle API is in a room's `internals`, or in the tracer's `patches`."""

import ast
import re
import sys

import pytest

from tests.examples import ROOT

PACKAGE = ROOT / "hubdesc"
PRIVATE_MODULE = re.compile(
    r"paddle\.(base|core|fluid|framework|pir_utils|jit\.(dy2static|sot|api|\w*translated_layer))(\.|$)"
    r"|paddle(\.\w+)*\._(?!_)"
)
PRIVATE_NAME = re.compile(r"_(?!_)\w+")
NAMED_TUPLE_METHODS = {"_replace", "_asdict", "_fields", "_make"}
TYPINGS_NAMES = {"_is_protocol"}
# Reading vars() is plain reflection. Writing to it goes around the checks in Paddle's __setattr__.
WRITES_TO_VARS = re.compile(r"vars\(.*\)\.(update|setdefault|pop)")
# hubdesc may give its own attributes these names too, but then reads them only on self.
PADDLES_SLOTS = {"_parameters", "_buffers", "_sub_layers", "_layers", "_learning_rate", "_dtype", "_name"}
BY_NAME = {"getattr", "setattr", "hasattr", "delattr", "attrgetter", "methodcaller"}


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
            yield node.attr


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def imported_paths(tree):
    """The dotted path behind each name that an import binds."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node, alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node, a.asname or a.name, f"{node.module}.{a.name}") for a in node.names)


def private_uses(tree, own_names, handles_paddle):
    """Lines and what they use. An underscore name that hubdesc does not define is taken for Paddle's."""
    imports = list(imported_paths(tree))
    paths = {name: path for _, name, path in imports}
    yield from ((node.lineno, path) for node, _, path in imports if PRIVATE_MODULE.match(path))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            text = ast.unparse(node)
            root, _, rest = text.partition(".")
            is_own = node.attr in own_names and (is_self(node.value) or node.attr not in PADDLES_SLOTS)
            is_standard = rest == node.attr and paths.get(root) in sys.stdlib_module_names
            is_foreign = PRIVATE_NAME.fullmatch(node.attr) and not is_own and not is_standard
            is_internal = PRIVATE_MODULE.match(f"{paths.get(root)}.{rest}")
            is_dict_trick = node.attr == "__dict__" or WRITES_TO_VARS.fullmatch(text)
            if is_internal or (handles_paddle and (is_foreign or is_dict_trick)):
                yield node.lineno, text
        elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in BY_NAME:
            inner = [each for argument in node.args for each in ast.walk(argument)]
            yield from ((node.lineno, name) for name in spelled_names(inner) - own_names)
        elif handles_paddle and isinstance(
            node, ast.Compare | ast.Subscript | ast.Tuple | ast.List | ast.Set
        ):
            yield from ((node.lineno, name) for name in spelled_names(ast.iter_child_nodes(node)) - own_names)


def spelled_names(nodes):
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return {text for text in texts if PRIVATE_NAME.fullmatch(text) and text[-1] != "_"} - TYPINGS_NAMES


def test_no_private_api_is_used_outside_the_internals():
    trees = {
        path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
        for path in PACKAGE.rglob("*.py")
        if not path.stem.endswith("_pb2")
        and not {"internals", "patches"} & set(path.relative_to(PACKAGE).with_suffix("").parts)
    }
    own_names = NAMED_TUPLE_METHODS.union(*map(defined_in, trees.values()))
    found = [
        f"{name}:{line}: {use}"
        for name, tree in sorted(trees.items())
        for line, use in private_uses(
            tree,
            own_names,
            "/" not in name or name.startswith(("model/", "ranks/", "run/", "trace/", "train/")),
        )
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "from paddle.base import core",
        "from paddle import _C_ops",
        "import paddle.framework.io",
        "import paddle as p; p.base.dygraph.guard()",
        "from paddle import jit; jit.dy2static.convert_call(f)",
        "layer._use_global_stats = True",
        "layer._parameters",
        "self._forward_pre_hooks.clear()",
        "getattr(decay, '_coeff' if old else name)",
        "'_mean' in slots",
        "param.__dict__['need_clip'] = True",
        "vars(layer).update(a=1)",
    ],
)
def test_the_check_finds_each_kind(source):
    assert list(private_uses(ast.parse(source), {"_parameters"}, True))


def test_the_check_passes_public_and_own_names():
    source = (
        "import paddle; paddle.nn.Linear(1, 1).weight; self._parameters; other._run(); paddle.__version__"
    )
    assert not list(private_uses(ast.parse(source), {"_parameters", "_run"}, True))
