import paddle
import pytest
import torch

from tests.store.servers import only_loopback


@pytest.fixture(autouse=True)
def seeded_and_offline(monkeypatch):
    only_loopback(monkeypatch)
    paddle.seed(0)
    torch.manual_seed(0)
