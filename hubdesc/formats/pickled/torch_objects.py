"""What the pickle of `torch.save` holds beyond plain values: tensors, whole modules and optimizers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from hubdesc.descriptor.dtypes import SAFETENSORS_CODES, Shape
from hubdesc.errors import DecodeError, UnsupportedError
from hubdesc.formats.pickled.arrays import StoredArray, checked_shape, with_arrays
from hubdesc.formats.pickled.objects import Builder
from hubdesc.formats.pickled.opcodes import PERSISTENT_ID, Call, Global, Machine, Span, damaged
from hubdesc.formats.weights import Array, TensorLocation
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.objects import find_specs

IN_THE_PICKLE = ""  # the path of a NumPy array, whose offset counts from the pickle's start

_CLASSES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    **dict.fromkeys(("QInt8", "QUInt8", "QUInt4x2", "QUInt2x4"), "uint8"),
    "QInt32": "int32",
}
_STORAGES = {
    f"{package}.{name}Storage": dtype
    for package in ("torch", "torch.cuda")
    for name, dtype in _CLASSES.items()
} | {"torch.storage.UntypedStorage": "uint8"}
_DTYPES = {f"torch.{name}": name for name in SAFETENSORS_CODES}

_REBUILD = "torch._utils._rebuild_"
_WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"
_TENSORS = (f"{_REBUILD}tensor", f"{_REBUILD}tensor_v2", f"{_REBUILD}tensor_v3")
_PARAMETER = "torch.nn.parameter.Parameter"
_PARAMETERS = (f"{_REBUILD}parameter", f"{_REBUILD}parameter_with_state", _PARAMETER)
_PLAIN_CLASSES = ("torch.Tensor", _PARAMETER)
KNOWN_NAMES = {*_STORAGES, *_DTYPES, *_TENSORS, *_PARAMETERS, *_PLAIN_CLASSES, _WITH_ATTRIBUTES, "torch.Size"}
# By what the function that makes one has in its name.
_NOT_READ = {
    "sparse": ("sparse", "Save tensor.to_dense()."),
    "qtensor": ("quantized", "Save the float model that was quantized, or tensor.dequantize()."),
    "meta": ("on the meta device, and has no values", "Load the model's weights before you save it."),
    "": ("of a class or a device of its own", "Save a plain tensor on the CPU."),
}
_OPTIMIZER = "torch.optim.Optimizer"  # stands for one, or for its state dict
_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"
_SLOTS = ("_parameters", "_buffers", "_modules")


class Storage(NamedTuple):
    """A run of values that tensors are views of."""

    key: str
    dtype: str
    length: int

    @classmethod
    def of(cls, call: Call) -> Storage:
        match call.arguments:
            case (Span(content=b"storage"), Global(name), Span(content=bytes(key)), _, int(count), *_):
                if name not in _STORAGES:
                    raise UnsupportedError(f"hubdesc reads no {name}", features=[name])
                return cls(key.decode("latin1"), _STORAGES[name], *checked_shape([count]))
        raise damaged("it refers to something that is no storage")

    @property
    def size(self) -> int:
        return TensorLocation("", 0, (self.length,), self.dtype).size


@dataclass(frozen=True)
class _Strided:
    shape: Shape
    strides: Shape  # in items

    def __call__(self, values: Array) -> Array:
        return np.ndarray(self.shape, values.dtype, values, 0, [n * values.itemsize for n in self.strides])


class TorchBuilder(Builder):
    """`locate` says where a storage's values lie. A tensor has the name "", as it has no internal one."""

    def __init__(
        self, file: IO[bytes], machine: Machine, locate: Callable[[Storage], TensorLocation]
    ) -> None:
        super().__init__(file, IN_THE_PICKLE, machine, ())
        self._locate = locate

    def _make(self, node: Span | tuple[Any, ...] | Call) -> Any:
        if not isinstance(node, Call):
            return super()._make(node)
        if _is_optimizer(node) or (node.function.startswith("torch.optim.") and _is_optimizer(node.state)):
            return ObjectSpec(_OPTIMIZER)
        function, arguments = node.function, node.arguments
        match arguments:
            case (Global(inner), Global(cls), tuple(rest), _) if (
                function == _WITH_ATTRIBUTES and cls in _PLAIN_CLASSES
            ):
                function, arguments = inner, rest
        if function == PERSISTENT_ID:
            return StoredArray(self._storage(node), "")
        if function in _TENSORS:
            return StoredArray(self._tensor(arguments, has_dtype=function.endswith("v3")), "")
        if function == _PARAMETER and type(node.state) is tuple:  # before PyTorch 0.4
            arguments = arguments or node.state
        if function in (*_PARAMETERS, "torch.Size") and arguments:
            return self.value(arguments[0])
        return super()._make(node)

    def _storage(self, call: Call) -> TensorLocation:
        whole = self._locate(Storage.of(call))
        match call.arguments[5:]:
            case () | (None,):
                return whole
            case ((_, start, count),):  # before PyTorch 1.0, a storage could be a view too
                return _view(whole, start, (count,), (1,))
        raise damaged("a storage is no view of another")

    def _tensor(self, arguments: tuple[Any, ...], has_dtype: bool) -> TensorLocation:
        if len(arguments) < 4 or type(arguments[0]) is not Call or arguments[0].function != PERSISTENT_ID:
            raise damaged("a tensor has no storage")
        storage, rest = self._storage(arguments[0]), list(arguments[6:])
        if has_dtype:
            name = getattr(rest.pop(0), "name", "none") if rest else "none"
            if name not in _DTYPES:
                raise UnsupportedError(f"hubdesc reads no tensors of dtype {name}", features=[name])
            item = storage._replace(shape=(), dtype=_DTYPES[name])
            storage = item._replace(shape=(storage.size // item.size,))
        at = _view(storage, *map(self.value, arguments[1:4]))
        # PyTorch notes that a view is conjugated or negated, and leaves the stored values as they were.
        bits = (self.value(rest[0]) if rest else None) or {}
        if type(bits) is not dict or bits.keys() - {"conj", "neg"} or (bits and at.dtype == "bool"):
            raise damaged("a tensor has an unknown flag")
        if bits.get("conj") and at.dtype.startswith("complex"):
            at = at.changed(np.conjugate, at.shape, at.dtype)
        return at.changed(np.negative, at.shape, at.dtype) if bits.get("neg") else at


def _is_optimizer(node: Any) -> bool:
    keys = node.items[::2] if type(node) is Call and node.is_mapping else ()
    return {b"state", b"param_groups"} <= {key.content for key in keys if type(key) is Span}


def _view(storage: TensorLocation, start: Any, shape: Any, strides: Any) -> TensorLocation:
    shape = checked_shape(shape)
    if type(strides) not in (tuple, list) or len(strides) != len(shape):
        raise damaged("a tensor has no stride for each axis")
    if any(type(number) is not int or number < 0 for number in (start, *strides)):
        raise damaged("a tensor has a negative offset or stride")
    if 0 in shape:
        return storage._replace(shape=shape)
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
    span = 1 + sum(stride * (size - 1) for size, stride in zip(shape, strides, strict=True))
    if start + span > storage.shape[0]:
        raise DecodeError(
            f"a tensor of shape {list(shape)} reaches beyond its storage of {storage.shape[0]:,}"
        )
    run = storage._replace(offset=storage.offset + storage._replace(shape=(start,)).size, shape=(span,))
    if strides == tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)):
        return run._replace(shape=shape)
    return run.changed(_Strided(shape, strides), shape, run.dtype)


def as_state_dicts(root: Any) -> Any:
    """Each whole module becomes its state dict, and optimizers go. A tensor that was not read is an error."""
    if _holds_only_optimizers(root):
        raise UnsupportedError(
            "the file holds the state of one of PyTorch's optimizers, and no weights",
            hint="Give the file with the model's state_dict().",
        )
    value = _plain(root, "")
    # A checkpoint may be a Namespace, a dataclass or a namedtuple.
    return _plain(dict(value.fields), "") if type(value) is ObjectSpec else value


def _plain(value: Any, path: str) -> Any:
    if type(value) is ObjectSpec:
        if value.name.startswith((_REBUILD, "torch._tensor._rebuild_")):
            raise _not_read(value, path)
        if _attributes_of(value):
            # A quantized layer keeps its weights packed, outside its parameters and buffers.
            for _, spec in find_specs(value):
                if spec.name == f"{_REBUILD}qtensor":
                    raise _not_read(spec, path)
            value = dict(_slots(value, "")) or value
        elif type(items := value.fields.get("items")) is dict and _holds_tensors(items):  # a dict's subclass
            value = items
    if type(value) is dict:
        kept = {key: item for key, item in value.items() if not _holds_only_optimizers(item)}
        return {key: _plain(item, f"{path}/{key}" if path else str(key)) for key, item in kept.items()}
    if type(value) in (list, tuple):  # whose other items keep their places
        return type(value)(None if _holds_only_optimizers(item) else _plain(item, path) for item in value)
    return value


def _not_read(tensor: ObjectSpec, path: str) -> UnsupportedError:
    kind, hint = next(entry for word, entry in _NOT_READ.items() if word in tensor.name)
    problem = f"this tensor is {kind}, which hubdesc does not read"
    return UnsupportedError(problem, path=path or None, features=[tensor.name], hint=hint)


def _holds_tensors(value: Any) -> bool:
    arrays: list[StoredArray] = []
    with_arrays(value, arrays.append)
    return bool(arrays)


def _holds_only_optimizers(value: Any) -> bool:
    items = value if type(value) in (list, tuple) and value else [value]
    return all(type(item) is ObjectSpec and item.name == _OPTIMIZER for item in items)


def _attributes_of(module: Any) -> Mapping[str, Any] | None:
    """None for what is no module. One that torch.fx traced has them as an argument."""
    fields = module.fields if type(module) is ObjectSpec else {}
    arguments = fields["arguments"] if type(fields.get("arguments")) is list else []
    if arguments and module.name == _COMPILED:
        return {"_parameters": {}, "_buffers": {}, "_modules": {"_orig_mod": arguments[0]}}
    for place in (fields, fields.get("state"), *arguments):
        if isinstance(place, Mapping) and all(type(place.get(key)) is dict for key in _SLOTS):
            return place
    return None


def _slots(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if attributes := _attributes_of(module):
        parameters, buffers, children = (attributes[key] for key in _SLOTS)
        unsaved = attributes.get("_non_persistent_buffers_set")
        for key, tensor in (parameters | buffers).items():
            if tensor is not None and not (type(unsaved) is set and key in unsaved):
                yield f"{prefix}{key}", tensor
        for key, child in children.items():
            yield from _slots(child, f"{prefix}{key}.")
    elif _holds_tensors(module):
        raise UnsupportedError(
            "this layer pickles its tensors in a way of its own, so their names are not known",
            path=prefix[:-1],
            hint="Save the model's state_dict().",
        )
