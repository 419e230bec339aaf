"""A rank is killed inside a save. No launcher is used, since it would end the others by itself."""

import pytest

import hubdesc
from tests.loopback import free_port
from tests.ranks import layouts

RANK = """
import os, signal, sys, paddle, hubdesc
from hubdesc.formats import shards
from hubdesc.ranks.team import Team
from tests.ranks import layouts
paddle.distributed.init_parallel_env()
path, victim, moment = sys.argv[1:]
model = layouts.auto()
paddle.distributed.barrier()
def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)
if layouts.rank() == int(victim):
    die() if moment == "before" else setattr(Team if moment == "broadcast" else shards, moment, die)
try:
    hubdesc.save(model, path, overwrite=True, max_shard_size=300)
except hubdesc.HubDescError as error:
    print("raised", error)
"""


@pytest.mark.parametrize(
    ("victim", "moment"),
    [(0, "write_shard"), (2, "write_shard"), (1, "broadcast"), (0, "before"), (1, "before")],
)
def test_the_others_raise_and_the_old_module_stays(tmp_path, start_python, victim, moment):
    path, model = tmp_path / "module", layouts.plain()
    hubdesc.save(model, path)
    digest = hubdesc.load(path).digest
    endpoints = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    settings = {
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_TRAINERS_NUM": "3",
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PADDLE_MASTER": endpoints[0],
        "HUBDESC_RANK_TIMEOUT": "5",
    }
    ranks = [
        start_python(
            RANK, path, victim, moment, PADDLE_TRAINER_ID=str(rank), PADDLE_CURRENT_ENDPOINT=own, **settings
        )
        for rank, own in enumerate(endpoints)
    ]
    for rank, process in enumerate(ranks):
        printed, errors = process.communicate(timeout=150)
        assert ("raised" in printed) == (rank != victim), errors
    assert hubdesc.load(path).digest == digest
    hubdesc.save(model, path, overwrite=True)
    assert not list(path.glob(".*"))
