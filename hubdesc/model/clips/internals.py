"""Private Paddle APIs through which an optimizer clips its gradients and takes a step."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import paddle
from paddle.base.dygraph.base import in_to_static_mode
from paddle.base.framework import EagerParamBase
from paddle.distributed import fleet
from paddle.distributed.auto_parallel.api import _ShardOptimizer
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import dygraph_sharding_optimizer as stage_1
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer import hybrid_parallel_optimizer as hybrid
from paddle.distributed.fleet.meta_parallel.sharding import group_sharded_optimizer_stage2
from paddle.distributed.fleet.utils.mix_precision_utils import MixPrecisionOptimizer
from paddle.incubate import optimizer as incubate
from paddle.nn.clip import ClipGradBase, ErrorClipByValue, merge_selected_rows

from hubdesc.errors import UnsupportedError
from hubdesc.optimizers.kinds import OPTIMIZERS

CLIP_BASE: Any = ClipGradBase
ERROR_CLIP: Any = ErrorClipByValue

# The last two are given the gradients, and call the optimizer's `grad_clip`.
_METHODS = ("step", "minimize", "_apply_optimize", "apply_gradients")
_PLACE_OF_GRADIENTS = {"_apply_optimize": 2, "apply_gradients": 0}
_OPTIMIZER_WRAPPERS = (
    hybrid.HybridParallelOptimizer,
    stage_1.DygraphShardingOptimizer,
    stage_1.DygraphShardingOptimizerV2,
    MixPrecisionOptimizer,
    _ShardOptimizer,
)
_SHARDERS = (
    stage_1.DygraphShardingOptimizer,
    stage_1.DygraphShardingOptimizerV2,
    group_sharded_optimizer_stage2.GroupShardedOptimizerStage2,
)
NEVER_CLIPPING = (
    *(getattr(paddle.optimizer, name, ()) for name, kind in OPTIMIZERS.items() if "clip" in kind.ignores),
    inspect.unwrap(incubate.LBFGS),  # deprecated, and so hidden in a function
    incubate.DistributedFusedLamb,
)
READING_NO_GRADIENTS = (incubate.LookAhead, incubate.ModelAverage)

# Takes the optimizer, the gradients if the method was given them, and the call that is to be made.
Around = Callable[[Any, Any, Callable[[], Any]], Any]


def wrap_steps(around: Around) -> None:
    """Route the steps of every optimizer class through `around`, those of later subclasses too."""
    wrappers = set()

    def wrap(cls: Any, name: str) -> None:
        method, at = inspect.getattr_static(cls, name, None), _PLACE_OF_GRADIENTS.get(name)
        if not inspect.isfunction(method) or method in wrappers:
            return

        @functools.wraps(method)
        def wrapper(self: Any, *arguments: Any, **keywords: Any) -> Any:
            # Paddle 3.0's to_static fails on `get` with a key that is missing.
            named = keywords["params_grads"] if "params_grads" in keywords else None  # noqa: SIM401
            given = arguments[at] if at is not None and at < len(arguments) else named
            return around(self, given, functools.partial(method, self, *arguments, **keywords))

        wrappers.add(wrapper)
        setattr(cls, name, wrapper)

    def wrap_family(cls: Any) -> None:
        for name in _METHODS:
            wrap(cls, name)
        for subclass in cls.__subclasses__():
            wrap_family(subclass)

    base = paddle.optimizer.Optimizer

    def on_subclass(cls: Any, /, **keywords: Any) -> None:
        super(base, cls).__init_subclass__(**keywords)
        wrap_family(cls)

    for family in (base, *_SHARDERS):
        wrap_family(family)
    base.__init_subclass__ = classmethod(on_subclass)


def keep_clips_in_copies() -> None:
    """Paddle's copy of a parameter has only the attributes that its constructor knows."""
    original = EagerParamBase.__deepcopy__

    @functools.wraps(original)
    def deepcopy(self: Any, memo: dict[int, Any]) -> Any:
        twin = original(self, memo)
        if (clip := vars(self).get("gradient_clip_attr")) is not None:
            twin.gradient_clip_attr = memo.get(id(clip), clip)
        return twin

    EagerParamBase.__deepcopy__ = deepcopy


def before_runs(check: Callable[[Any], None]) -> None:
    """Have every Executor show `check` the Program that it is about to run."""
    original = paddle.static.Executor.run

    @functools.wraps(original)
    def run(self: Any, program: Any = None, *arguments: Any, **keywords: Any) -> Any:
        given = paddle.static.default_main_program() if program is None else program
        check(getattr(given, "_program", given))
        return original(self, program, *arguments, **keywords)

    paddle.static.Executor.run = run


def updated_by(program: Any) -> set[str]:
    """The names of the parameters that an old-IR Program's optimizers update."""
    ops = (op for block in program.blocks for op in block.ops if "Param" in op.input_names)
    return {name for op in ops for name in op.input("Param")}


def has_paddles_steps(optimizer: Any) -> bool:
    modules = (getattr(getattr(type(optimizer), name), "__module__", "") for name in _METHODS)
    return all(module.startswith("paddle.") for module in modules)


def gradient_of(param: Any) -> Any:
    return param._grad_ivar()


def clip_sparse_by_value(gradient: Any, low: float, high: float) -> Any:
    """Paddle's own `clip` fails on a sparse gradient, and can abort the process."""
    merged = merge_selected_rows(gradient)
    rows = merged._get_tensor_from_selected_rows()
    paddle.assign(paddle.clip(rows, low, high), rows)
    return merged


def groups_of(optimizer: Any) -> list[dict[str, Any]]:
    """The optimizer's own group dicts, not copies. Empty if it was given a flat list."""
    groups = optimizer._param_groups
    return list(groups) if groups and isinstance(groups[0], dict) else []


def clip_of(optimizer: Any) -> Any:
    return inner_clip(optimizer._grad_clip)


def parameters_of(optimizer: Any) -> list[Any]:
    """A wrapper may lack what Paddle's constructor sets, and a static optimizer has no list."""
    return _flat(getattr(optimizer, "_param_groups", None) or ())


def held_by_sharder(sharder: Any) -> list[Any]:
    own = vars(sharder)
    return _flat(own.get("_origin_parameter_list") or own.get("_local_params") or sharder._parameter_list)


def _flat(held: Sequence[Any]) -> list[Any]:
    return [p for group in held for p in group["params"]] if held and isinstance(held[0], dict) else [*held]


def takes_a_clip(optimizer: Any) -> bool:
    return hasattr(optimizer, "_grad_clip") and hasattr(optimizer, "_param_groups")


@contextlib.contextmanager
def with_clip(optimizer: Any, replace: Callable[[Any], Any]) -> Iterator[None]:
    """Afterwards the optimizer and its groups have the clips that they had."""
    own, groups = optimizer._grad_clip, [(group, group.get("grad_clip")) for group in groups_of(optimizer)]
    try:
        optimizer._grad_clip = replace(own)
        yield
    finally:
        optimizer._grad_clip = own
        for group, clip in groups:
            group["grad_clip"] = clip


def is_clip(clip: Any) -> bool:
    """Fleet's wrappers of a clip do not inherit from Paddle's base class."""
    return hasattr(clip, "_dygraph_clip")


def call_clip(clip: Any, pairs: Any) -> Any:
    """In a Program, a clip's `__call__` would warn that the parameters' clips have no effect."""
    if paddle.in_dynamic_mode():
        return clip(pairs)
    try:
        return clip._static_clip(pairs)
    except TypeError as error:  # Paddle 3.3 has lost operators that a global norm needs there
        raise UnsupportedError(
            f"this Paddle cannot build a {type(clip).__name__} into an old-IR Program",
            hint="Clip by value or by norm, or train a Layer.",
        ) from error


def hides_clips() -> bool:
    """Whether the step is given stand-ins for the parameters, which have no clips."""
    return bool(in_to_static_mode() or paddle.framework.in_pir_mode())


def wrappers_of(optimizer: Any) -> Iterator[Any]:
    """Those that make it work across ranks, outermost first, and then the optimizer inside them."""
    yield optimizer
    while isinstance(optimizer, _OPTIMIZER_WRAPPERS):
        yield (optimizer := optimizer._inner_opt)


def inner_optimizer(optimizer: Any) -> Any:
    return [*wrappers_of(optimizer)][-1]


def inner_clip(clip: Any) -> Any:
    """Fleet wraps a clip by the global norm, to sum that norm over the ranks."""
    while isinstance(clip, hybrid.HybridParallelClipGrad):
        clip = clip._clip
    return clip


def flattening_option(optimizer: Any, sharders: list[Any]) -> str | None:
    """The setting of stage 1 under which the state belongs to buffers and not to parameters."""
    if any(isinstance(each, stage_1.DygraphShardingOptimizerV2) for each in sharders):
        return "split_param"
    settings = [vars(each) for each in sharders]
    options = [name for name in ("tensor_fusion", "comm_overlap") if any(s.get(name) for s in settings)]
    is_fused = getattr(inner_optimizer(optimizer), "enable_tensor_fusion", False)
    return options[0] if options else "enable_tensor_fusion" if is_fused else None


def sharding_degree() -> int:
    groups = getattr(fleet.fleet, "_hcg", None)
    return int(groups.get_sharding_parallel_world_size()) if groups else 1


def is_sharder(optimizer: Any) -> bool:
    return isinstance(optimizer, _SHARDERS)


def sharded_optimizer(sharder: Any) -> Any:
    return inner_optimizer(vars(sharder).get("_optim", sharder))


def buffering_option(optimizer: Any, params: Sequence[Any]) -> str | None:
    """The setting under which the step is taken on buffers, in place of these parameters."""
    if any(hasattr(param, "_need_shard_auto") or hasattr(param, "_need_shard") for param in params):
        return "fully_shard"
    if is_sharder(optimizer) and vars(optimizer).get("offload"):
        return "offload"
    return flattening_option(optimizer, [optimizer] if is_sharder(optimizer) else [])


def is_slice(param: Any) -> bool:
    """Whether other ranks hold the rest of this parameter's gradient."""
    groups = getattr(fleet.fleet, "_hcg", None)
    is_cut = groups and groups.get_model_parallel_world_size() > 1 and getattr(param, "is_distributed", False)
    return bool(is_cut) or hasattr(param, "fw_storage")


def ranks_step_apart() -> bool:
    """Whether each rank updates other parameters, as in a pipeline or under Fleet's sharding."""
    groups = getattr(fleet.fleet, "_hcg", None)
    return sharding_degree() > 1 or bool(groups and groups.get_pipe_parallel_world_size() > 1)
