"""Under Paddle 2, whatever needs Paddle says so, and the rest works."""

from tests.formats.exported.samples import EXPORTS

UNDER_PADDLE_2 = """
import sys, paddle
paddle.__version__ = "2.6.2"
import hubdesc
model, module, target = paddle.nn.Linear(2, 2), hubdesc.load(sys.argv[1]), sys.argv[2]
optimizer = paddle.optimizer.SGD(parameters=model.parameters())
for call in (
    lambda: hubdesc.save(model, target),
    lambda: hubdesc.describe(model),
    lambda: hubdesc.apply(module.desc, model),
    lambda: hubdesc.select(model),
    lambda: hubdesc.make_optimizer(paddle.optimizer.SGD, model),
    lambda: hubdesc.schedule_of(optimizer),
    lambda: hubdesc.Checkpoints(target, model),
    lambda: hubdesc.ResumableLoader(paddle.io.DataLoader([1])),
    lambda: hubdesc.RandomState().state_dict(),
    lambda: hubdesc.dumps(paddle.regularizer.L2Decay(0.1)),
    lambda: hubdesc.testing.assert_same(model, paddle.nn.Linear(2, 2)),
    lambda: module.restore(model),
    lambda: module.restore_optimizer(model),
    module.to_layer,
):
    try:
        print(call())
    except hubdesc.UnsupportedError as error:
        print(error.problem)
module.save(target)
assert hubdesc.verify(target)
"""


def test_each_entry_point_gives_the_same_error(run_python, tmp_path):
    lines = run_python(UNDER_PADDLE_2, EXPORTS / "2.6/unet", tmp_path / "out").splitlines()
    assert set(lines) == {"this needs PaddlePaddle 3, and 2.6.2 is installed"}
