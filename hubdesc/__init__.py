"""Package PaddlePaddle models with their training attributes, and get them back exactly.

The names in `__all__` are the public interface. The submodules are not.
"""

import typing as _typing

from hubdesc.attribute_paths import igetattr, isetattr, rgetattr, rhasattr, rsetattr
from hubdesc.attributes import Selection, apply, describe, select
from hubdesc.descriptor.differences import Difference, diff
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import ParamSpec, Signature, TensorSpec, VarSpec
from hubdesc.errors import (
    DecodeError,
    EncodeError,
    HubDescError,
    HubDescWarning,
    IntegrityError,
    MismatchError,
    StorageError,
    UnknownTypeError,
    UnsupportedError,
    UsageError,
    VersionError,
)
from hubdesc.ragged import Ragged
from hubdesc.train import RandomState, ResumableLoader, make_optimizer, schedule_of
from hubdesc.train.state_of import StateOf
from hubdesc.values import paddle_types as _paddle_types
from hubdesc.values.codec import decode, dumps, encode, loads
from hubdesc.values.keyed import (
    from_flexible_data_to_param,
    from_flexible_data_to_pyobj,
    from_param_to_flexible_data,
    from_pyobj_to_flexible_data,
)
from hubdesc.values.object_spec import ObjectSpec
from hubdesc.values.registry import Registry

if _typing.TYPE_CHECKING:
    from hubdesc import testing
    from hubdesc.checkpoints import Checkpoints
    from hubdesc.module import Module, load
    from hubdesc.publishing import list_published, publish
    from hubdesc.saving import export, pack, save, sign
    from hubdesc.verifying import Verdict, verify
else:

    def __getattr__(name: str) -> object:
        """The names that read or write models are imported on first use, and the store with them."""
        global Checkpoints, Module, Verdict, export, list_published, load, pack, publish, save, sign, verify
        if name not in __all__:
            raise AttributeError(f"module 'hubdesc' has no attribute {name!r}")
        import hubdesc.testing  # noqa: F401
        from hubdesc.checkpoints import Checkpoints
        from hubdesc.module import Module, load
        from hubdesc.publishing import list_published, publish
        from hubdesc.saving import export, pack, save, sign
        from hubdesc.verifying import Verdict, verify

        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _paddle_classes() -> dict[str, _paddle_types.LiveClass]:
    from hubdesc.model.attributes import CLASSES

    return CLASSES


_paddle_types.supply_classes(_paddle_classes)

__version__ = "0.3.0"

__all__ = [
    "Checkpoints",
    "DecodeError",
    "Difference",
    "EncodeError",
    "HubDescError",
    "HubDescWarning",
    "IntegrityError",
    "MismatchError",
    "Module",
    "ModuleDesc",
    "ObjectSpec",
    "ParamSpec",
    "Ragged",
    "RandomState",
    "Registry",
    "Report",
    "ResumableLoader",
    "Selection",
    "Signature",
    "StateOf",
    "StorageError",
    "TensorSpec",
    "UnknownTypeError",
    "UnsupportedError",
    "UsageError",
    "VarSpec",
    "Verdict",
    "VersionError",
    "apply",
    "decode",
    "describe",
    "diff",
    "dumps",
    "encode",
    "export",
    "from_flexible_data_to_param",
    "from_flexible_data_to_pyobj",
    "from_param_to_flexible_data",
    "from_pyobj_to_flexible_data",
    "igetattr",
    "isetattr",
    "list_published",
    "load",
    "loads",
    "make_optimizer",
    "module_desc_pb2",  # a submodule, which the imports above have loaded
    "pack",
    "publish",
    "rgetattr",
    "rhasattr",
    "rsetattr",
    "save",
    "schedule_of",
    "select",
    "sign",
    "testing",
    "verify",
]
