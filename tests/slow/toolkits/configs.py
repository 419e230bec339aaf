"""Round trips of the toolkits' own configs. It runs in their environment."""

import sys
from pathlib import Path

import hubdesc
from hubdesc.testing import assert_round_trip, assert_same
from tests.slow.toolkits.offline import stay_on_loopback

YAML = """
architecture: YOLOv3
num_classes: 3
YOLOv3:
  backbone: MobileNet
LearningRate:
  base_lr: 0.001
  schedulers:
  - !PiecewiseDecay
    gamma: [0.1, 0.01]
    milestones: [2, 4]
TrainReader:
  sample_transforms:
  - Decode: {}
"""


def registry_of(*classes):
    registry = hubdesc.Registry()
    for cls in classes:
        registry.register(cls, cls.__name__)
    return registry


def paddleformers(folder):
    from paddleformers.trainer import TrainingArguments
    from paddleformers.trainer.trainer_utils import IntervalStrategy, OptimizerNames, SchedulerType

    registry = registry_of(TrainingArguments, IntervalStrategy, OptimizerNames, SchedulerType)
    arguments = TrainingArguments(str(folder), device="cpu", amp_master_grad=False, learning_rate=3e-4)
    arguments.num_classes = 80
    assert_round_trip(arguments, registry=registry)
    built = hubdesc.loads(hubdesc.dumps(arguments, registry=registry), registry=registry)
    assert vars(built) == vars(arguments) and built.num_classes == 80
    assert built.train_batch_size == arguments.train_batch_size


def paddledetection(folder):
    from ppdet.core.config.schema import SchemaDict
    from ppdet.core.workspace import AttrDict, load_config
    from ppdet.optimizer.optimizer import PiecewiseDecay

    registry = registry_of(AttrDict)
    registry.register(SchemaDict, "SchemaDict", to_fields=dict, from_fields=lambda f: SchemaDict(**f))
    registry.register(PiecewiseDecay, "Piecewise", to_fields=vars, from_fields=lambda f: PiecewiseDecay(**f))
    (folder / "config.yml").write_text(YAML)
    config = load_config(str(folder / "config.yml"))
    built = hubdesc.loads(hubdesc.dumps(config, registry=registry), registry=registry)
    assert type(built) is AttrDict and list(built) == list(config)
    assert built.num_classes == 3 and built.LearningRate["schedulers"][0].milestones == [2, 4]
    for key, value in config.items():
        assert_same(*(dict(each) if type(value) is SchemaDict else each for each in (built[key], value)))


if __name__ == "__main__":
    stay_on_loopback(Path("hosts.txt"))
    {"paddleformers": paddleformers, "paddledetection": paddledetection}[sys.argv[1]](Path.cwd())
