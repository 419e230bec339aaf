"""Round trips of a descriptor, and describe and apply on a live model."""

import dataclasses
import functools
import pickle
from collections.abc import Callable
from typing import Any

import msgspec

import hubdesc
from benchmarks import workloads
from benchmarks.timing import race, report
from hubdesc import module_desc_pb2 as pb

# A parameter's row less its name: trainable, regularizer, clip, learning rate, dtype, shape.
Maker = Callable[..., Any]


@dataclasses.dataclass
class ParamRecord:
    trainable: bool
    regularizer: Any
    clip: Any
    learning_rate: float
    dtype: str
    shape: tuple[int, ...]


@dataclasses.dataclass
class VarRecord:
    stop_gradient: bool
    block_id: int


class ParamStruct(msgspec.Struct):
    trainable: bool
    regularizer: tuple[str, float] | None
    clip: tuple[str, float, float, str] | None
    learning_rate: float
    dtype: str
    shape: tuple[int, ...]


class VarStruct(msgspec.Struct):
    stop_gradient: bool
    block_id: int


def param_spec(trainable: bool, decay: Any, clip: Any, rate: float, dtype: str, shape: Any) -> Any:
    if clip and clip[0] == "Value":
        clip = hubdesc.ObjectSpec("ClipGradByValue", {"max": clip[2], "min": clip[1]})
    elif clip:
        fields = {"clip_norm": clip[2], "group_name": clip[3], "auto_skip_clip": False}
        clip = hubdesc.ObjectSpec("ClipGradByGlobalNorm", fields)
    decay = decay and hubdesc.ObjectSpec(decay[0], {"coeff": decay[1]})
    return hubdesc.ParamSpec(
        shape=shape, dtype=dtype, trainable=trainable, learning_rate=rate, regularizer=decay, clip=clip
    )


def var_spec(stop_gradient: bool, block_id: int) -> Any:
    return hubdesc.VarSpec(stop_gradient=stop_gradient, block_id=block_id)


def tables(rows: Any, makers: tuple[Maker, Maker], shared: bool = False) -> list[dict[str, Any]]:
    """One record per entry, or with `shared` one per distinct entry."""
    return [
        {name: make(*fields) for name, *fields in table}
        for table, make in zip(rows, map(functools.cache, makers) if shared else makers, strict=True)
    ]


def descriptor(count: int, *, shared: bool = False, distinct: bool = False) -> hubdesc.ModuleDesc:
    params, variables = tables(workloads.descriptor(count, distinct=distinct), (param_spec, var_spec), shared)
    return hubdesc.ModuleDesc(params=params, variables=variables)


def round_trip(desc: hubdesc.ModuleDesc) -> hubdesc.ModuleDesc:
    return hubdesc.ModuleDesc.from_bytes(desc.to_bytes())


def write_keyed(value: Any, message: Any) -> None:
    """The keyed layout with no checks at all: hubdesc's own writer of it would be a slower peer."""
    if isinstance(value, dict):
        message.type = pb.MAP
        for key, item in value.items():
            message.map.keyType[key] = pb.STRING
            write_keyed(item, message.map.data[key])
    elif isinstance(value, tuple):
        message.type = pb.LIST
        for index, item in enumerate(value):
            write_keyed(item, message.list.data[str(index)])
    elif value is not None:
        message.type, field = KEYED_SCALARS[type(value)]
        setattr(message, field, value)


def read_keyed(message: Any) -> Any:
    kind = message.type
    if kind == pb.MAP:
        return {key: read_keyed(item) for key, item in message.map.data.items()}
    if kind == pb.LIST:
        data = message.list.data
        return [read_keyed(data[str(index)]) for index in range(len(data))]
    return getattr(message, KEYED_FIELDS[kind]) if kind else None


KEYED_SCALARS = {bool: (pb.BOOLEAN, "b"), int: (pb.INT, "i"), float: (pb.FLOAT, "f"), str: (pb.STRING, "s")}
KEYED_FIELDS = dict(KEYED_SCALARS.values())


def keyed_bytes(value: Any) -> bytes:
    message = pb.FlexibleData()
    write_keyed(value, message)
    return message.SerializeToString()


def round_trips() -> None:
    rows = workloads.descriptor(10_000)
    separate, shared = descriptor(10_000), descriptor(10_000, shared=True)
    distinct = descriptor(10_000, distinct=True)
    records, shared_records = (tables(rows, (ParamRecord, VarRecord), share) for share in (False, True))
    distinct_records = tables(workloads.descriptor(10_000, distinct=True), (ParamRecord, VarRecord))
    specs = tables(rows, (param_spec, var_spec))
    structs = tables(rows, (ParamStruct, VarStruct))
    decoder = msgspec.msgpack.Decoder(tuple[dict[str, ParamStruct], dict[str, VarStruct]])
    keyed = {
        "param_attrs": {name: vars(record) for name, record in records[0].items()},
        "var_infos": {name: vars(record) for name, record in records[1].items()},
    }
    if round_trip(separate) != separate:
        raise SystemExit("the descriptor did not come back")
    times = race(
        {
            "separate": lambda: round_trip(separate),
            "shared": lambda: round_trip(shared),
            "built": lambda: round_trip(hubdesc.ModuleDesc(params=specs[0], variables=specs[1])),
            "distinct": lambda: round_trip(distinct),
            "the keyed layout": lambda: read_keyed(pb.FlexibleData.FromString(keyed_bytes(keyed))),
            "pickle": lambda: pickle.loads(pickle.dumps(records)),  # noqa: S301
            "distinct pickle": lambda: pickle.loads(pickle.dumps(distinct_records)),  # noqa: S301
            "shared pickle": lambda: pickle.loads(pickle.dumps(shared_records)),  # noqa: S301
            "typed msgspec": lambda: decoder.decode(msgspec.msgpack.encode(structs)),
        }
    )
    for case, work in (("separate", "Descriptor, a spec per entry"), ("shared", "Descriptor, shared specs")):
        for peer, target in (("the keyed layout", 20), ("pickle", 8), ("typed msgspec", 1.3)):
            report(work, f"speed over {peer}", times[peer] / times[case], at_least=target)
    report(
        "Descriptor, shared specs",
        "speed over pickle, shared records",
        times["shared pickle"] / times["shared"],
    )
    # A ModuleDesc finds its distinct specs as it checks them, which is when it is made.
    report("Descriptor, made anew each time", "speed over pickle", times["pickle"] / times["built"])
    report(
        "Descriptor, no two params alike",
        "speed over pickle",
        times["distinct pickle"] / times["distinct"],
        at_least=1,
    )
    size = len(separate.to_bytes()) / len(keyed_bytes(keyed))
    report("Descriptor", "size over the keyed layout", size, at_most=0.333)


def linear_stack(count: int) -> Any:
    import paddle

    return paddle.nn.Sequential(*(paddle.nn.Linear(4, 4) for _ in range(count)))


def live_model() -> None:
    model = linear_stack(5_000)
    desc = hubdesc.describe(model)
    times = race(
        {
            "state_dict": model.state_dict,
            "describe": lambda: hubdesc.describe(model),
            "apply": lambda: hubdesc.apply(desc, model),
        },
        rounds=15,
    )
    for name, target in (("describe", 4), ("apply", 6)):
        report(
            f"{name}, 5,000 layers",
            "time over state_dict()",
            times[name] / times["state_dict"],
            at_most=target,
        )


def main() -> None:
    round_trips()
    live_model()


if __name__ == "__main__":
    main()
