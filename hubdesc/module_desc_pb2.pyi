from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NONE: _ClassVar[DataType]
    INT: _ClassVar[DataType]
    FLOAT: _ClassVar[DataType]
    STRING: _ClassVar[DataType]
    BOOLEAN: _ClassVar[DataType]
    LIST: _ClassVar[DataType]
    MAP: _ClassVar[DataType]
    SET: _ClassVar[DataType]
    OBJECT: _ClassVar[DataType]
    PACKED_LIST: _ClassVar[DataType]
    TUPLE: _ClassVar[DataType]
    PACKED_SET: _ClassVar[DataType]
    FROZENSET: _ClassVar[DataType]
    DICT: _ClassVar[DataType]
    ORDERED_DICT: _ClassVar[DataType]
    RECORDS: _ClassVar[DataType]
    PACKED_OBJECT: _ClassVar[DataType]
    BIG_INT: _ClassVar[DataType]
    COMPLEX: _ClassVar[DataType]
    SURROGATE_STRING: _ClassVar[DataType]
    BYTES: _ClassVar[DataType]
    BYTEARRAY: _ClassVar[DataType]
    RANGE: _ClassVar[DataType]
    PATH: _ClassVar[DataType]
    DATE: _ClassVar[DataType]
    DATETIME: _ClassVar[DataType]
    TIMEDELTA: _ClassVar[DataType]
    DECIMAL: _ClassVar[DataType]
    UUID: _ClassVar[DataType]
    ARRAY: _ClassVar[DataType]
    NUMPY_SCALAR: _ClassVar[DataType]
NONE: DataType
INT: DataType
FLOAT: DataType
STRING: DataType
BOOLEAN: DataType
LIST: DataType
MAP: DataType
SET: DataType
OBJECT: DataType
PACKED_LIST: DataType
TUPLE: DataType
PACKED_SET: DataType
FROZENSET: DataType
DICT: DataType
ORDERED_DICT: DataType
RECORDS: DataType
PACKED_OBJECT: DataType
BIG_INT: DataType
COMPLEX: DataType
SURROGATE_STRING: DataType
BYTES: DataType
BYTEARRAY: DataType
RANGE: DataType
PATH: DataType
DATE: DataType
DATETIME: DataType
TIMEDELTA: DataType
DECIMAL: DataType
UUID: DataType
ARRAY: DataType
NUMPY_SCALAR: DataType

class KVData(_message.Message):
    __slots__ = ("keyType", "data")
    class KeyTypeEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: DataType
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[DataType, str]] = ...) -> None: ...
    class DataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: FlexibleData
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[FlexibleData, _Mapping]] = ...) -> None: ...
    KEYTYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    keyType: _containers.ScalarMap[str, DataType]
    data: _containers.MessageMap[str, FlexibleData]
    def __init__(self, keyType: _Optional[_Mapping[str, DataType]] = ..., data: _Optional[_Mapping[str, FlexibleData]] = ...) -> None: ...

class FlexibleData(_message.Message):
    __slots__ = ("type", "name", "i", "f", "b", "s", "map", "list", "set", "object", "info", "items", "keys", "strings", "ints", "floats", "order", "raw", "int_keys", "key_items", "inner_keys", "key_lines", "string_lines")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    I_FIELD_NUMBER: _ClassVar[int]
    F_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    S_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    SET_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    INTS_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    INT_KEYS_FIELD_NUMBER: _ClassVar[int]
    KEY_ITEMS_FIELD_NUMBER: _ClassVar[int]
    INNER_KEYS_FIELD_NUMBER: _ClassVar[int]
    KEY_LINES_FIELD_NUMBER: _ClassVar[int]
    STRING_LINES_FIELD_NUMBER: _ClassVar[int]
    type: DataType
    name: str
    i: int
    f: float
    b: bool
    s: str
    map: KVData
    list: KVData
    set: KVData
    object: KVData
    info: str
    items: _containers.RepeatedCompositeFieldContainer[FlexibleData]
    keys: _containers.RepeatedScalarFieldContainer[str]
    strings: _containers.RepeatedScalarFieldContainer[str]
    ints: _containers.RepeatedScalarFieldContainer[int]
    floats: _containers.RepeatedScalarFieldContainer[float]
    order: str
    raw: bytes
    int_keys: _containers.RepeatedScalarFieldContainer[int]
    key_items: _containers.RepeatedCompositeFieldContainer[FlexibleData]
    inner_keys: _containers.RepeatedScalarFieldContainer[str]
    key_lines: str
    string_lines: str
    def __init__(self, type: _Optional[_Union[DataType, str]] = ..., name: _Optional[str] = ..., i: _Optional[int] = ..., f: _Optional[float] = ..., b: _Optional[bool] = ..., s: _Optional[str] = ..., map: _Optional[_Union[KVData, _Mapping]] = ..., list: _Optional[_Union[KVData, _Mapping]] = ..., set: _Optional[_Union[KVData, _Mapping]] = ..., object: _Optional[_Union[KVData, _Mapping]] = ..., info: _Optional[str] = ..., items: _Optional[_Iterable[_Union[FlexibleData, _Mapping]]] = ..., keys: _Optional[_Iterable[str]] = ..., strings: _Optional[_Iterable[str]] = ..., ints: _Optional[_Iterable[int]] = ..., floats: _Optional[_Iterable[float]] = ..., order: _Optional[str] = ..., raw: _Optional[bytes] = ..., int_keys: _Optional[_Iterable[int]] = ..., key_items: _Optional[_Iterable[_Union[FlexibleData, _Mapping]]] = ..., inner_keys: _Optional[_Iterable[str]] = ..., key_lines: _Optional[str] = ..., string_lines: _Optional[str] = ...) -> None: ...
