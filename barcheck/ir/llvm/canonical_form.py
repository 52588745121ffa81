"""The canonical form of an LLVM IR statement, with all that parsing drops: flags, metadata and initializers."""

import re

from barcheck.ir.ops import Op

_TOKEN = re.compile(r'[%@]?"[^"]*"|;.*|[%@!#]?[\w$.\-]+|\S')
_REFERENCE = re.compile(r"[!#]\d+")
_DEBUG_ATTACHMENT = re.compile(r",\s*!(dbg|srcloc|DIAssignID)\s+!\d+")
_DEBUG_NODE = re.compile(r"(distinct\s+)?!DI")


def canonicalize_statement(op: Op, reference_numbers: dict[str, int]) -> tuple[str | int, ...]:
    """The tokens of `op`'s statement and of the definitions it refers to, without local names and debug information.

    `reference_numbers` numbers metadata nodes and attribute groups by first use. A definition is expanded only then,
    so statements that share `reference_numbers` must be canonicalized in the same order in both versions.
    """
    if not op.module.source.is_llvm_ir or (op.parent and op.start == op.parent.start):
        return ()  # a hoisted constant has no statement of its own
    tokens, worklist = list[str | int](), [op.module.source.text[op.start : op.end]]
    for statement in worklist:
        for token in _TOKEN.findall(_DEBUG_ATTACHMENT.sub("", statement)):
            # The initializer of a global may point to another global.
            if _REFERENCE.fullmatch(token) or (token[0] == "@" and not op.parent):
                definition = op.module.llvm_definitions.get(token, "")
                if token not in reference_numbers and not _DEBUG_NODE.match(definition):
                    worklist.append(definition)
                number = reference_numbers.setdefault(token, len(reference_numbers))
                tokens.append(token if token[0] == "@" else number)
            elif token[0] not in "%;" and token != "tail":
                tokens.append(token)
    return tuple(tokens)
