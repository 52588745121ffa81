"""Limits above which input is rejected. docs/commands.md lists them."""

DEFAULT_TIMEOUT_SECONDS = 60.0  # per kernel
MAX_FILE_BYTES = 64 << 20
MAX_NESTING_DEPTH = 64
MAX_CALL_DEPTH = 32
MAX_INLINED_OP_COUNT = 2_000_000
MAX_VECTOR_LENGTH = 1 << 16
MAX_WORKGROUP_SIZE = 1024
MAX_LDS_BYTES = 4 << 20
