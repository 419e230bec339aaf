"""What a trace changes in Paddle while it lasts, and the parts of Paddle that it needs for that."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import paddle

from hubdesc.errors import UnsupportedError, bullets

Patches = dict[Any, Mapping[str, Any]]  # by class or module, the replacements of its members

parameter_recorder: Any = None
try:
    from paddle.jit.dy2static import parameter_recorder  # type: ignore[no-redef]
except ImportError:
    with suppress(ImportError):  # its place in Paddle 3.0
        from paddle.jit.pir_dy2static import parameter_recorder  # type: ignore[no-redef]

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_BINARY = (*_ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge")
VALUE_OPERATORS = [f"__{name}__" for name in (*_BINARY, "rfloordiv", "rmod")]
VALUE_CONVERSIONS = ["__bool__", "__int__", "__float__", "numpy", "tolist"]
TENSOR_METHODS = [
    *(f"__{name}__" for name in (*_BINARY, "getitem", "setitem")),
    *(f"__r{name}__" for name in _ARITHMETIC),
    *("clone", "contiguous", "copy_", "detach"),  # compiled, so they crash even when taken from the class
]

# By module: `name` is there, `name:dict` has that class, and `name(a, b)` is called with those arguments.
PARTS = {
    "paddle": " ".join(
        [f"Tensor.{name}(...)" for name in TENSOR_METHODS]
        + [f"pir.Value.{name}(...)" for name in (*VALUE_OPERATORS, *VALUE_CONVERSIONS)]
    ),
    "paddle._C_ops": """assign_value_(...) clip(...) fold(...) full(...) full_like(...) lp_pool2d(...)
        max_pool2d_with_index(...) max_pool3d_with_index(...) pad(...) pool2d(...) pool3d(...) scale(...)""",
    "paddle._pir_ops": "data(...)",
    "paddle.amp.auto_cast": "amp_state() _g_amp_state_",
    "paddle.base.dygraph.base": "to_static_mode_guard(is_to_static)",
    "paddle.base.framework": """_dygraph_guard(tracer) _dygraph_tracer() _dygraph_tracer_:Tracer
        OpProtoHolder.instance()""",
    "paddle.base.layer_helper": """LayerHelper.append_op(...)
        LayerHelper.create_variable_for_type_inference(self, dtype)""",
    "paddle.distributed.auto_parallel.interface": "recompute(op)",
    "paddle.distributed.fleet.recompute.recompute": "in_dynamic_mode()",
    "paddle.jit.dy2static": """Call(func) Ld(x) Shape(x) WrapSuper(super_fn)
        IfElse(pred, true_fn, false_fn, get_args, set_args, return_name_ids)""",
    "paddle.jit.dy2static.convert_call_func": """convert_call(func) convert_to_static(function)
        is_unsupported(func)""",
    "paddle.jit.dy2static.convert_operators": """convert_assert(cond) convert_load(x) convert_shape(x)
        convert_ifelse(pred, true_fn, false_fn, get_args, set_args, return_name_ids)""",
    "paddle.jit.dy2static.origin_info": "global_origin_info_map:dict",
    "paddle.jit.dy2static.program_translator": """FunctionCache() _FUNCTION_CACHE:FunctionCache
        StaticFunction.dygraph_function:property check_view_api_used_by_inplace(program)
        convert_to_static(function)""",
    "paddle.jit.dy2static.utils": "UndefinedVar(name) is_paddle_func(func)",
    "paddle.jit.pir_translated_layer": "_run_static_graph(inputs, program_holder, src_program)",
    "paddle.nn.functional": "local_response_norm(x, size, alpha, beta, k, data_format, name)",
    "paddle.nn.functional.pooling": "convert_to_list(value, n, name)",
    "paddle.nn.layer.layers": "name_struct(prefix)",
    "paddle.pir": """Block.args(...) IrMapping(...) Program.copy_to_block(...) Value.__getitem__(...)
        Value._clone(...) Value.id:property Value.set_shape(self, shape) Value.set_type(...)
        Value.shape:property get_current_insertion_point(...) reset_insertion_point_to_start(...)
        set_insertion_point(...) Value.add_(...) Value.clip_(...) Value.divide_(...) Value.lerp_(...)
        Value.multiply_(...) Value.scale_(...) Value.subtract_(...) Value.view(...) Value.view_as(...)""",
    "paddle.pir.core": "static_op_arg_cast_guard(hook) vartype_to_datatype:dict",
    getattr(parameter_recorder, "__name__", "paddle.jit.dy2static.parameter_recorder"): """
        _global_parameter_recorder.get(program, tensor) _global_parameter_recorder.params_dict:dict
        _global_parameter_recorder.tensor2value:dict _global_inplace_map.params_dict:dict""",
}


def require_known_paddle() -> None:
    """A patch on a part that has changed would be passed over, or crash the process."""
    changed = [
        f"{module}.{part}"
        for module, parts in PARTS.items()
        for part, *form in re.findall(r"(([\w.]+)(?::(\w+)|(\(.*?\)))?)", parts)
        if not _has_part(sys.modules.get(module), *form)
    ]
    if changed:
        raise UnsupportedError(
            f"a graph cannot be traced with Paddle {paddle.__version__}, in which these parts are missing or "
            f"have another form:{bullets(changed)}",
            features=changed,
            hint="Use Paddle 3.0 to 3.3, or save without input_spec.",
        )


def _has_part(module: object, path: str, kind: str, call: str) -> bool:
    try:
        part: Any = functools.reduce(getattr, path.split("."), module)
        if call in ("", "(...)"):  # Python cannot see the arguments of a compiled function
            return callable(part) if call else kind in ("", *(cls.__name__ for cls in type(part).__mro__))
        names = re.findall(r"\w+", call)
        bound = inspect.signature(part).bind(*names).arguments
    except (AttributeError, TypeError, ValueError):
        return False
    return all(given == name or isinstance(given, tuple) for name, given in bound.items())


@contextmanager
def patched(patches: Patches) -> Iterator[None]:
    """Other threads see the replacements too, so each must leave eager code as it is."""
    with ExitStack() as afterwards:
        for owner, replacements in patches.items():
            for name, replacement in replacements.items():
                if name in vars(owner):
                    afterwards.callback(setattr, owner, name, vars(owner)[name])
                else:
                    afterwards.callback(_remove, owner, name)
                setattr(owner, name, replacement)
        yield


def _remove(owner: Any, name: str) -> None:
    if name in vars(owner):  # Ctrl-C may have come before the patch
        delattr(owner, name)


require_known_paddle()  # before the modules of this package import the parts
