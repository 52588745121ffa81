"""Rejects a kernel from a compiler stage before bufferization or distribution to threads."""

import re

from barcheck.ir.ops import Op
from barcheck.lift.dialects.func import parse_parameters
from barcheck.support.errors import InconclusiveError

_TENSOR_TRANSFER_OP = re.compile(r"iree_codegen\.(load_from|store_to)_buffer|\w+\.dispatch\.tensor\.|bufferization\.")
# On memrefs these have no result.
_DESTINATION_STYLE_OP = re.compile(r"linalg\.(?!index)|scf\.forall$|vector\.(transfer_write|scatter)")
_UNDISTRIBUTED_VECTOR_OP = re.compile(r"iree_vector_ext\.to_(layout|simd|simt)$")
_THREAD_REFERENCE = re.compile(r"gpu\.(thread|lane|subgroup|global)_id|workitem|#(iree_)?gpu\.(thread|warp|lane_id)<")
_PIPELINE = re.compile(r"pipeline\s*=\s*(?:#[\w.]+<)?(\w+)")


def get_iree_pipeline(function: Op) -> str | None:
    """The lowering pipeline that IREE has selected for `function`, and has not finished."""
    match = _PIPELINE.search(function.get_attribute("translation_info") or "")
    return match[1] if match and match[1] != "None" else None


def require_bufferization(function: Op) -> None:
    """Bufferization decides which data is in LDS, so before it there is nothing to prove."""
    if "tensor<" not in function.module.source.text[function.start : function.end]:
        return
    tensor_users = [function] if any("tensor<" in parameter for parameter in parse_parameters(function)) else []
    for op in function.iterate_descendants():
        if _TENSOR_TRANSFER_OP.match(op.name) or (op.results and _DESTINATION_STYLE_OP.match(op.name)):
            tensor_users.append(op)
    if tensor_users:
        reason = "the kernel still works on tensors, so which of its data is in LDS is undetermined"
        raise InconclusiveError(reason, tensor_users[0].line, "check a dump from after bufferization")


def require_distribution(function: Op, thread_count: int) -> None:
    """Before distribution an op represents the whole workgroup's work, and distributing it may introduce LDS."""
    function_text = function.module.source.text[function.start : function.end]
    advice = "check a dump from after distribution to threads"
    for op in function.iterate_descendants() if "iree_vector_ext" in function_text else ():
        if _UNDISTRIBUTED_VECTOR_OP.match(op.name):
            raise InconclusiveError("the kernel's vectors are not yet distributed to threads", op.line, advice)
    if (
        thread_count > 1
        and get_iree_pipeline(function)
        and not _THREAD_REFERENCE.search(function.module.expand_aliases(function_text))
    ):
        raise InconclusiveError("the kernel's work is not yet distributed to threads", function.line, advice)
