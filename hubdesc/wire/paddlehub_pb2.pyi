from hubdesc import module_desc_pb2 as _module_desc_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SignatureVariable(_message.Message):
    __slots__ = ("var_name", "alias")
    VAR_NAME_FIELD_NUMBER: _ClassVar[int]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    var_name: str
    alias: str
    def __init__(self, var_name: _Optional[str] = ..., alias: _Optional[str] = ...) -> None: ...

class Signature(_message.Message):
    __slots__ = ("fetch_desc", "feed_desc")
    FETCH_DESC_FIELD_NUMBER: _ClassVar[int]
    FEED_DESC_FIELD_NUMBER: _ClassVar[int]
    fetch_desc: _containers.RepeatedCompositeFieldContainer[SignatureVariable]
    feed_desc: _containers.RepeatedCompositeFieldContainer[SignatureVariable]
    def __init__(self, fetch_desc: _Optional[_Iterable[_Union[SignatureVariable, _Mapping]]] = ..., feed_desc: _Optional[_Iterable[_Union[SignatureVariable, _Mapping]]] = ...) -> None: ...

class FloatDesc(_message.Message):
    __slots__ = ("name", "sign2var", "extra_info")
    class Sign2varEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Signature
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Signature, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIGN2VAR_FIELD_NUMBER: _ClassVar[int]
    EXTRA_INFO_FIELD_NUMBER: _ClassVar[int]
    name: str
    sign2var: _containers.MessageMap[str, Signature]
    extra_info: FloatData
    def __init__(self, name: _Optional[str] = ..., sign2var: _Optional[_Mapping[str, Signature]] = ..., extra_info: _Optional[_Union[FloatData, _Mapping]] = ...) -> None: ...

class FloatData(_message.Message):
    __slots__ = ("type", "name", "i", "f", "b", "s", "map", "list", "set", "object")
    class Entries(_message.Message):
        __slots__ = ("keyType", "data")
        class KeyTypeEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        class DataEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: FloatData
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[FloatData, _Mapping]] = ...) -> None: ...
        KEYTYPE_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        keyType: _containers.ScalarMap[str, int]
        data: _containers.MessageMap[str, FloatData]
        def __init__(self, keyType: _Optional[_Mapping[str, int]] = ..., data: _Optional[_Mapping[str, FloatData]] = ...) -> None: ...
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
    type: int
    name: str
    i: int
    f: float
    b: bool
    s: str
    map: FloatData.Entries
    list: FloatData.Entries
    set: FloatData.Entries
    object: FloatData.Entries
    def __init__(self, type: _Optional[int] = ..., name: _Optional[str] = ..., i: _Optional[int] = ..., f: _Optional[float] = ..., b: _Optional[bool] = ..., s: _Optional[str] = ..., map: _Optional[_Union[FloatData.Entries, _Mapping]] = ..., list: _Optional[_Union[FloatData.Entries, _Mapping]] = ..., set: _Optional[_Union[FloatData.Entries, _Mapping]] = ..., object: _Optional[_Union[FloatData.Entries, _Mapping]] = ...) -> None: ...

class DoubleDesc(_message.Message):
    __slots__ = ("name", "sign2var", "extra_info")
    class Sign2varEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Signature
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Signature, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIGN2VAR_FIELD_NUMBER: _ClassVar[int]
    EXTRA_INFO_FIELD_NUMBER: _ClassVar[int]
    name: str
    sign2var: _containers.MessageMap[str, Signature]
    extra_info: _module_desc_pb2.FlexibleData
    def __init__(self, name: _Optional[str] = ..., sign2var: _Optional[_Mapping[str, Signature]] = ..., extra_info: _Optional[_Union[_module_desc_pb2.FlexibleData, _Mapping]] = ...) -> None: ...

class AttrDesc(_message.Message):
    __slots__ = ("sign2var", "attr")
    class Sign2varEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Signature
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Signature, _Mapping]] = ...) -> None: ...
    SIGN2VAR_FIELD_NUMBER: _ClassVar[int]
    ATTR_FIELD_NUMBER: _ClassVar[int]
    sign2var: _containers.MessageMap[str, Signature]
    attr: ModuleAttr
    def __init__(self, sign2var: _Optional[_Mapping[str, Signature]] = ..., attr: _Optional[_Union[ModuleAttr, _Mapping]] = ...) -> None: ...

class ModuleAttr(_message.Message):
    __slots__ = ("type", "i", "f", "b", "s", "map", "list", "set", "object", "name")
    class Entries(_message.Message):
        __slots__ = ("keyType", "data")
        class KeyTypeEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        class DataEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: ModuleAttr
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ModuleAttr, _Mapping]] = ...) -> None: ...
        KEYTYPE_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        keyType: _containers.ScalarMap[str, int]
        data: _containers.MessageMap[str, ModuleAttr]
        def __init__(self, keyType: _Optional[_Mapping[str, int]] = ..., data: _Optional[_Mapping[str, ModuleAttr]] = ...) -> None: ...
    TYPE_FIELD_NUMBER: _ClassVar[int]
    I_FIELD_NUMBER: _ClassVar[int]
    F_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    S_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    SET_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    type: int
    i: int
    f: float
    b: bool
    s: str
    map: ModuleAttr.Entries
    list: ModuleAttr.Entries
    set: ModuleAttr.Entries
    object: ModuleAttr.Entries
    name: str
    def __init__(self, type: _Optional[int] = ..., i: _Optional[int] = ..., f: _Optional[float] = ..., b: _Optional[bool] = ..., s: _Optional[str] = ..., map: _Optional[_Union[ModuleAttr.Entries, _Mapping]] = ..., list: _Optional[_Union[ModuleAttr.Entries, _Mapping]] = ..., set: _Optional[_Union[ModuleAttr.Entries, _Mapping]] = ..., object: _Optional[_Union[ModuleAttr.Entries, _Mapping]] = ..., name: _Optional[str] = ...) -> None: ...

class CheckInfo(_message.Message):
    __slots__ = ("file_infos",)
    class File(_message.Message):
        __slots__ = ("file_name", "type", "is_need")
        FILE_NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        IS_NEED_FIELD_NUMBER: _ClassVar[int]
        file_name: str
        type: int
        is_need: bool
        def __init__(self, file_name: _Optional[str] = ..., type: _Optional[int] = ..., is_need: _Optional[bool] = ...) -> None: ...
    FILE_INFOS_FIELD_NUMBER: _ClassVar[int]
    file_infos: _containers.RepeatedCompositeFieldContainer[CheckInfo.File]
    def __init__(self, file_infos: _Optional[_Iterable[_Union[CheckInfo.File, _Mapping]]] = ...) -> None: ...
