"""Package PaddlePaddle models with their training attributes, and get them back exactly.

The names in `__all__` are the public interface. The submodules are not.
"""

from hubdesc import deferred as _deferred
from hubdesc.api.module import Module, load, save
from hubdesc.attribute_paths import igetattr, isetattr, rgetattr, rhasattr, rsetattr
from hubdesc.deferred import apply, describe, make_optimizer, select
from hubdesc.descriptor.differences import Difference, diff
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import ModuleDesc, ParamSpec, Signature, TensorSpec, VarSpec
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

_paddle_types.supply_classes(_deferred.paddle_classes)

__version__ = "0.1.0"

__all__ = [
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
    "Registry",
    "Report",
    "Signature",
    "StorageError",
    "TensorSpec",
    "UnknownTypeError",
    "UnsupportedError",
    "UsageError",
    "VarSpec",
    "VersionError",
    "apply",
    "decode",
    "describe",
    "diff",
    "dumps",
    "encode",
    "from_flexible_data_to_param",
    "from_flexible_data_to_pyobj",
    "from_param_to_flexible_data",
    "from_pyobj_to_flexible_data",
    "igetattr",
    "isetattr",
    "load",
    "loads",
    "make_optimizer",
    "module_desc_pb2",  # a submodule, which the imports above have loaded
    "rgetattr",
    "rhasattr",
    "rsetattr",
    "save",
    "select",
]
