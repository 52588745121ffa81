"""Writing results to files."""

import os
import shutil
from pathlib import Path
from uuid import uuid4


def write_file_atomically(path: Path, text: str) -> None:
    """Replaces the file at `path` with `text` atomically. A device or a pipe is written directly."""
    content = text.encode(errors="replace")
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(content)
        if target.exists():
            shutil.copymode(target, temporary_path)
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)
