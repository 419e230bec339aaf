"""Runs scenarios on real ranks, on loopback, under Paddle's launcher. As a script, this is one rank."""

import importlib
import json
import os
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

from tests.loopback import free_port

ROOT = Path(__file__).parents[2]


def run_ranks(count, arguments, logs, timeout=400):
    """`arguments` are a script and its own."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    settings = {"PADDLE_DISTRI_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [
        sys.executable,
        "-m",
        "paddle.distributed.launch",
        "--nproc_per_node",
        count,
        "--log_dir",
        logs,
    ]
    command += ["--master", f"127.0.0.1:{free_port()}", "--host", "127.0.0.1", *arguments]
    with subprocess.Popen(
        list(map(str, command)),
        env={**os.environ, **settings, "PYTHONPATH": path},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as launcher:
        try:
            launcher.wait(timeout)
        except subprocess.TimeoutExpired:
            launcher.terminate()  # it ends the ranks
    return "\n".join(log.read_text(errors="replace")[-3000:] for log in sorted(logs.glob("workerlog.*")))


class Launch:
    """Every rank runs each of the scenarios, such as "module:function:argument", in order."""

    def __init__(self, count, folder, scenarios):
        self._count, self._results = count, folder / f"results-{count}"
        self._results.mkdir()
        self._logs = run_ranks(count, [__file__, folder, self._results, *scenarios], self._results)

    def check(self, scenario):
        reports = [json.loads(path.read_text()) for path in self._results.glob("rank-*.json")]
        outcomes = [report.get(scenario) for report in reports]
        assert not any(outcomes), "\n".join(filter(None, outcomes))
        assert outcomes == [""] * self._count, f"not every rank got to the end:\n{self._logs}"


def keep_groups_apart(world):
    """Gloo groups share their keys in Paddle's store, so a new one may dial the port of an earlier one."""
    from paddle.base import core
    from paddle.distributed import collective

    stores = []

    def make(backend, store, rank, size, name, group_id=0, **_):
        if size == world.nranks:
            return world.process_group
        if rank == 0:
            store.set(name, str(free_port()))
        stores.append(core.TCPStore("127.0.0.1", int(store.get(name)), rank == 0, size))
        return core.ProcessGroupGloo.create(stores[-1], rank, size, group_id)

    collective._new_process_group_impl = make


def serve(folder, results, *scenarios):
    import paddle

    import hubdesc

    keep_groups_apart(paddle.distributed.init_parallel_env())
    outcomes, rank = {}, paddle.distributed.get_rank()
    for scenario in scenarios:
        module, function, *arguments = scenario.split(":")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", hubdesc.HubDescWarning)
                getattr(importlib.import_module(f"tests.{module}"), function)(Path(folder), *arguments)
            outcomes[scenario] = ""
        except BaseException:
            outcomes[scenario] = f"rank {rank}: {traceback.format_exc()}"
        Path(results, f"rank-{rank}.json").write_text(json.dumps(outcomes))
        paddle.distributed.barrier()


if __name__ == "__main__":
    serve(*sys.argv[1:])
