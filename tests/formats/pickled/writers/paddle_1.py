"""Write tests/data/weights/1.8*: `python paddle_1.py TARGET`, under Paddle 1.8 on Python 2.7 or 3.7."""

import os
import sys

import numpy as np
from paddle import fluid


def dynamic(target):
    with fluid.dygraph.guard():
        net = fluid.dygraph.Sequential(fluid.dygraph.Linear(12, 8), fluid.dygraph.BatchNorm(8))
        optimizer = fluid.optimizer.Adam(0.01, parameter_list=net.parameters())
        loss = fluid.layers.mean(fluid.layers.square(net(fluid.dygraph.to_variable(BATCH))))
        loss.backward()
        optimizer.minimize(loss)
        fluid.save_dygraph(net.state_dict(), os.path.join(target, "dynamic"))
        fluid.save_dygraph(optimizer.state_dict(), os.path.join(target, "dynamic"))
        np.savez(os.path.join(target, "dynamic.npz"), **{k: v.numpy() for k, v in net.state_dict().items()})


def static(target):
    program, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(program, startup), fluid.unique_name.guard():
        fluid.layers.fc(fluid.layers.fc(fluid.data("x", [None, 12]), 8, name="block/inner"), 2)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup)
    fluid.save(program, os.path.join(target, "static"))
    os.remove(os.path.join(target, "static.pdmodel"))  # it holds this file's absolute path
    fluid.io.save_params(executor, os.path.join(target, "params"), program)
    values = {
        p.name: np.array(fluid.global_scope().find_var(p.name).get_tensor()) for p in program.all_parameters()
    }
    np.savez(os.path.join(target, "static.npz"), **values)


BATCH = np.random.RandomState(0).randn(4, 12).astype("float32")
dynamic(sys.argv[1])
static(sys.argv[1])
