from hubdesc import module_desc_pb2 as _module_desc_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("magic", "kind", "version", "checksum", "value", "desc")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[Envelope.Kind]
        A_VALUE: _ClassVar[Envelope.Kind]
        A_DESCRIPTOR: _ClassVar[Envelope.Kind]
    UNKNOWN: Envelope.Kind
    A_VALUE: Envelope.Kind
    A_DESCRIPTOR: Envelope.Kind
    MAGIC_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    DESC_FIELD_NUMBER: _ClassVar[int]
    magic: int
    kind: Envelope.Kind
    version: int
    checksum: int
    value: _module_desc_pb2.FlexibleData
    desc: Descriptor
    def __init__(self, magic: _Optional[int] = ..., kind: _Optional[_Union[Envelope.Kind, str]] = ..., version: _Optional[int] = ..., checksum: _Optional[int] = ..., value: _Optional[_Union[_module_desc_pb2.FlexibleData, _Mapping]] = ..., desc: _Optional[_Union[Descriptor, _Mapping]] = ...) -> None: ...

class Descriptor(_message.Message):
    __slots__ = ("param_names", "params", "variable_names", "variables", "objects", "signatures", "default_signature", "ties", "info", "extra_info", "optimizer", "manifest", "internal_names", "layout", "optimizers", "state", "plain_state")
    PARAM_NAMES_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_NAMES_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    TIES_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    EXTRA_INFO_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    INTERNAL_NAMES_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZERS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PLAIN_STATE_FIELD_NUMBER: _ClassVar[int]
    param_names: Names
    params: _containers.RepeatedCompositeFieldContainer[Param]
    variable_names: Names
    variables: _containers.RepeatedCompositeFieldContainer[Variable]
    objects: _containers.RepeatedCompositeFieldContainer[_module_desc_pb2.FlexibleData]
    signatures: _containers.RepeatedCompositeFieldContainer[Signature]
    default_signature: str
    ties: _containers.RepeatedCompositeFieldContainer[Pair]
    info: _containers.RepeatedCompositeFieldContainer[Pair]
    extra_info: _module_desc_pb2.FlexibleData
    optimizer: _module_desc_pb2.FlexibleData
    manifest: Manifest
    internal_names: _containers.RepeatedCompositeFieldContainer[Pair]
    layout: str
    optimizers: _module_desc_pb2.FlexibleData
    state: _module_desc_pb2.FlexibleData
    plain_state: _module_desc_pb2.FlexibleData
    def __init__(self, param_names: _Optional[_Union[Names, _Mapping]] = ..., params: _Optional[_Iterable[_Union[Param, _Mapping]]] = ..., variable_names: _Optional[_Union[Names, _Mapping]] = ..., variables: _Optional[_Iterable[_Union[Variable, _Mapping]]] = ..., objects: _Optional[_Iterable[_Union[_module_desc_pb2.FlexibleData, _Mapping]]] = ..., signatures: _Optional[_Iterable[_Union[Signature, _Mapping]]] = ..., default_signature: _Optional[str] = ..., ties: _Optional[_Iterable[_Union[Pair, _Mapping]]] = ..., info: _Optional[_Iterable[_Union[Pair, _Mapping]]] = ..., extra_info: _Optional[_Union[_module_desc_pb2.FlexibleData, _Mapping]] = ..., optimizer: _Optional[_Union[_module_desc_pb2.FlexibleData, _Mapping]] = ..., manifest: _Optional[_Union[Manifest, _Mapping]] = ..., internal_names: _Optional[_Iterable[_Union[Pair, _Mapping]]] = ..., layout: _Optional[str] = ..., optimizers: _Optional[_Union[_module_desc_pb2.FlexibleData, _Mapping]] = ..., state: _Optional[_Union[_module_desc_pb2.FlexibleData, _Mapping]] = ..., plain_state: _Optional[_Union[_module_desc_pb2.FlexibleData, _Mapping]] = ...) -> None: ...

class Names(_message.Message):
    __slots__ = ("lines", "each", "small_indexes", "indexes")
    LINES_FIELD_NUMBER: _ClassVar[int]
    EACH_FIELD_NUMBER: _ClassVar[int]
    SMALL_INDEXES_FIELD_NUMBER: _ClassVar[int]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    lines: str
    each: _containers.RepeatedScalarFieldContainer[str]
    small_indexes: bytes
    indexes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, lines: _Optional[str] = ..., each: _Optional[_Iterable[str]] = ..., small_indexes: _Optional[bytes] = ..., indexes: _Optional[_Iterable[int]] = ...) -> None: ...

class Param(_message.Message):
    __slots__ = ("shape", "dtype", "trainable", "learning_rate", "need_clip", "do_model_average", "regularizer", "clip", "optimize_attr", "unrecorded", "use_global_stats")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    TRAINABLE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    NEED_CLIP_FIELD_NUMBER: _ClassVar[int]
    DO_MODEL_AVERAGE_FIELD_NUMBER: _ClassVar[int]
    REGULARIZER_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZE_ATTR_FIELD_NUMBER: _ClassVar[int]
    UNRECORDED_FIELD_NUMBER: _ClassVar[int]
    USE_GLOBAL_STATS_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: str
    trainable: bool
    learning_rate: float
    need_clip: bool
    do_model_average: bool
    regularizer: int
    clip: int
    optimize_attr: int
    unrecorded: _containers.RepeatedScalarFieldContainer[str]
    use_global_stats: bool
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., trainable: _Optional[bool] = ..., learning_rate: _Optional[float] = ..., need_clip: _Optional[bool] = ..., do_model_average: _Optional[bool] = ..., regularizer: _Optional[int] = ..., clip: _Optional[int] = ..., optimize_attr: _Optional[int] = ..., unrecorded: _Optional[_Iterable[str]] = ..., use_global_stats: _Optional[bool] = ...) -> None: ...

class Variable(_message.Message):
    __slots__ = ("stop_gradient", "block_id", "persistable", "shape", "dtype")
    STOP_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    BLOCK_ID_FIELD_NUMBER: _ClassVar[int]
    PERSISTABLE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    stop_gradient: bool
    block_id: int
    persistable: bool
    shape: Shape
    dtype: str
    def __init__(self, stop_gradient: _Optional[bool] = ..., block_id: _Optional[int] = ..., persistable: _Optional[bool] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., dtype: _Optional[str] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("dims",)
    DIMS_FIELD_NUMBER: _ClassVar[int]
    dims: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dims: _Optional[_Iterable[int]] = ...) -> None: ...

class Signature(_message.Message):
    __slots__ = ("name", "inputs", "outputs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    outputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("name", "alias", "shape", "dtype")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    alias: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: str
    def __init__(self, name: _Optional[str] = ..., alias: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ...) -> None: ...

class Pair(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: str
    def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("weights", "optimizer_state", "assets", "graph_parts", "graph_format", "state_tensors", "graph_version", "base", "division")
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_STATE_FIELD_NUMBER: _ClassVar[int]
    ASSETS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_PARTS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FORMAT_FIELD_NUMBER: _ClassVar[int]
    STATE_TENSORS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    DIVISION_FIELD_NUMBER: _ClassVar[int]
    weights: _containers.RepeatedCompositeFieldContainer[File]
    optimizer_state: _containers.RepeatedCompositeFieldContainer[File]
    assets: _containers.RepeatedCompositeFieldContainer[File]
    graph_parts: _containers.RepeatedCompositeFieldContainer[File]
    graph_format: str
    state_tensors: _containers.RepeatedCompositeFieldContainer[File]
    graph_version: int
    base: Base
    division: Division
    def __init__(self, weights: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., optimizer_state: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., assets: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., graph_parts: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., graph_format: _Optional[str] = ..., state_tensors: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., graph_version: _Optional[int] = ..., base: _Optional[_Union[Base, _Mapping]] = ..., division: _Optional[_Union[Division, _Mapping]] = ...) -> None: ...

class Division(_message.Message):
    __slots__ = ("ranks", "stages", "cuts")
    RANKS_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    CUTS_FIELD_NUMBER: _ClassVar[int]
    ranks: int
    stages: int
    cuts: _containers.RepeatedCompositeFieldContainer[Cut]
    def __init__(self, ranks: _Optional[int] = ..., stages: _Optional[int] = ..., cuts: _Optional[_Iterable[_Union[Cut, _Mapping]]] = ...) -> None: ...

class Cut(_message.Message):
    __slots__ = ("name", "grid", "by_layer", "gathered")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    BY_LAYER_FIELD_NUMBER: _ClassVar[int]
    GATHERED_FIELD_NUMBER: _ClassVar[int]
    name: str
    grid: _containers.RepeatedScalarFieldContainer[int]
    by_layer: bool
    gathered: bool
    def __init__(self, name: _Optional[str] = ..., grid: _Optional[_Iterable[int]] = ..., by_layer: _Optional[bool] = ..., gathered: _Optional[bool] = ...) -> None: ...

class Base(_message.Message):
    __slots__ = ("digest", "names", "borrowed", "changes")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    BORROWED_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    names: _containers.RepeatedCompositeFieldContainer[Pair]
    borrowed: bytes
    changes: _containers.RepeatedCompositeFieldContainer[Change]
    def __init__(self, digest: _Optional[bytes] = ..., names: _Optional[_Iterable[_Union[Pair, _Mapping]]] = ..., borrowed: _Optional[bytes] = ..., changes: _Optional[_Iterable[_Union[Change, _Mapping]]] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("name", "block", "blocks", "transposed")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSED_FIELD_NUMBER: _ClassVar[int]
    name: str
    block: int
    blocks: int
    transposed: bool
    def __init__(self, name: _Optional[str] = ..., block: _Optional[int] = ..., blocks: _Optional[int] = ..., transposed: _Optional[bool] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("path", "size", "digest")
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    path: str
    size: int
    digest: bytes
    def __init__(self, path: _Optional[str] = ..., size: _Optional[int] = ..., digest: _Optional[bytes] = ...) -> None: ...
