"""The classes behind the registry's Paddle entries, and how each is taken apart and made."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import paddle
from paddle.nn import clip, initializer
from paddle.regularizer import L1Decay, L2Decay

from hubdesc.errors import DecodeError
from hubdesc.model import internals
from hubdesc.values import paddle_types
from hubdesc.values.entries import Fields
from hubdesc.values.paddle_types import LiveClass

# Any other device has a CustomPlace.
_PLACE_OF_DEVICE = {
    "cpu": "CPUPlace",
    "gpu": "CUDAPlace",
    "gpu_pinned": "CUDAPinnedPlace",
    "xpu": "XPUPlace",
    "xpu_pinned": "XPUPinnedPlace",
    "ipu": "IPUPlace",
}


def _by_arguments(cls: type, attributes: Mapping[str, str]) -> LiveClass:
    names = paddle_types.PADDLE_TYPES[cls.__name__].fields
    return LiveClass(
        cls,
        lambda obj: {name: getattr(obj, attributes.get(name, name)) for name in names},
        lambda fields: cls(**fields),
    )


def _by_attributes(cls: type, arguments: tuple[str, ...], attribute: Callable[[str], str] = str) -> LiveClass:
    """Its attributes are stored, since they can change: an initializer notes the seed that it first used.

    The constructor gets only the `arguments`, which it needs or checks.
    """
    known = paddle_types.CONFIG_TYPES[paddle_types.PREFIX + cls.__name__]
    names = {attribute(name): name for name in known.fields}

    def to_fields(obj: Any) -> Fields:
        held = {names.get(key, key): value for key, value in vars(obj).items()}
        return {name: held[name] for name in known.fields if name in held} | held

    def from_fields(fields: Fields) -> Any:
        obj = cls(**{name: fields[name] for name in arguments})
        for name, value in fields.items():
            if attribute(name) in vars(obj):
                setattr(obj, attribute(name), value)
            elif name not in known.defaults or value != known.defaults[name]:
                raise ValueError(f"this version of Paddle has no {name}")
        return obj

    return LiveClass(cls, to_fields, from_fields)


def _initializer(cls: type) -> LiveClass:
    needs_value = issubclass(cls, initializer.NumpyArrayInitializer)
    return _by_attributes(cls, ("value",) if needs_value else (), internals.initializer_attribute)


def _enum(cls: Any) -> LiveClass:
    return LiveClass(cls, lambda x: {"name": x.name.lower()}, lambda f: cls.__members__[f["name"].upper()])


def _place_fields(place: Any) -> Fields:
    device, _, index = str(internals.as_general_place(place))[len("Place(") : -1].partition(":")
    return {"device": device, "index": int(index or 0)}


def _place(cls: type, fields: Fields) -> Any:
    device, index = fields["device"], fields["index"]
    # Asked for a device that is not there, Paddle ends the process.
    if not 0 <= index < _count_of(device):
        raise DecodeError(
            f"this machine's Paddle has no device {device}:{index}", hint="Read it as data with build=False."
        )
    own = internals.PLACES[_PLACE_OF_DEVICE.get(device, "CustomPlace")]
    arguments = (
        (index,) if device in ("gpu", "xpu") else () if device in _PLACE_OF_DEVICE else (device, index)
    )
    if cls is internals.PLACES["Place"]:
        return internals.as_general_place(own(*arguments))
    if cls is not own:
        raise ValueError(f"{device!r} is no device of a {cls.__name__}")
    return own(*arguments)


def _count_of(device: str) -> int:
    if device in ("gpu", "gpu_pinned"):
        return int(paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count())
    if device in ("xpu", "xpu_pinned"):
        return int(paddle.is_compiled_with_xpu() and paddle.device.xpu.device_count())
    if device in ("cpu", "ipu"):
        return int(device == "cpu" or paddle.device.is_compiled_with_ipu())
    available = paddle.device.get_available_custom_device() or ()
    return sum(name.partition(":")[0] == device for name in available)


def _place_class(cls: type) -> LiveClass:
    return LiveClass(cls, _place_fields, lambda fields: _place(cls, fields))


_CONFIG_CLASSES = {
    **{
        cls.__name__: _by_attributes(cls, ("name", "initializer", "regularizer"))
        for cls in (paddle.ParamAttr, paddle.static.WeightNormParamAttr)
    },
    "InputSpec": _by_attributes(paddle.static.InputSpec, ("shape",)),
    "dtype": _enum(internals.DataType),
    "VarType": _enum(internals.VarType),
    **{name: _place_class(cls) for name, cls in internals.PLACES.items()},
    **{name: _initializer(getattr(initializer, name)) for name in paddle_types.INITIALIZERS},
}
if hasattr(paddle, "Size"):  # in older versions a shape is a list
    _CONFIG_CLASSES["Size"] = LiveClass(
        paddle.Size, lambda size: {"items": list(size)}, lambda fields: paddle.Size(fields["items"])
    )

CLASSES = {
    **{cls.__name__: _by_arguments(cls, internals.REGULARIZER_ATTRIBUTES) for cls in (L1Decay, L2Decay)},
    **{name: _by_arguments(getattr(clip, name), {}) for name in paddle_types.CLIPS},
    **{paddle_types.PREFIX + name: live for name, live in _CONFIG_CLASSES.items()},
}
