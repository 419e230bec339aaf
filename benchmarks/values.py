"""Round trips of Python values, beside protobuf's Struct, json, msgpack and pickle."""

import json
import pickle
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from google.protobuf import json_format, struct_pb2

import hubdesc
from benchmarks import workloads
from benchmarks.timing import race, report


def through_struct(value: Any) -> Any:
    message = struct_pb2.Struct()
    message.update({"value": value})
    return json_format.MessageToDict(struct_pb2.Struct.FromString(message.SerializeToString()))["value"]


ROUND_TRIPS: dict[str, Callable[[Any], Any]] = {
    "hubdesc": lambda value: hubdesc.loads(hubdesc.dumps(value)),
    "protobuf Struct": through_struct,
    "json": lambda value: json.loads(json.dumps(value)),
    "msgpack (msgspec)": lambda value: msgspec.msgpack.decode(msgspec.msgpack.encode(value)),
    "pickle": lambda value: pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)),  # noqa: S301
}


def main() -> None:
    for name in ("config", "tree", "vocab", "floats", "records"):
        value = getattr(workloads, name)()
        regular = name not in ("config", "tree")
        targets = {"pickle": 1} | ({"json": 1.5} if regular else {"protobuf Struct": 1.4})
        peers = [peer for peer in ROUND_TRIPS if not (regular and peer == "protobuf Struct")]
        if ROUND_TRIPS["hubdesc"](value) != value:
            raise SystemExit(f"{name} did not come back")
        times = race(
            {peer: lambda peer=peer, value=value: ROUND_TRIPS[peer](value) for peer in peers},
            calls=1000 if name == "config" else 1,
        )
        for peer in peers[1:]:
            speed = times[peer] / times["hubdesc"]
            report(f"Values: {name}", f"speed over {peer}", speed, at_least=targets.get(peer, 0))
        size = len(hubdesc.dumps(value)) / len(msgspec.msgpack.encode(value))
        report(f"Values: {name}", "size over msgpack", size, at_most=1.1 if regular else 0)
    array = np.random.default_rng(0).random(2**23)
    times = race({peer: lambda peer=peer: ROUND_TRIPS[peer](array) for peer in ("hubdesc", "pickle")})
    report("Values: a 64 MiB array", "speed over pickle", times["pickle"] / times["hubdesc"], at_least=1)


if __name__ == "__main__":
    main()
