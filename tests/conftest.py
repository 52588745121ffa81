import pytest

from barcheck.cli import main


@pytest.fixture
def run_cli(capsys):
    def run_command(*arguments):
        exit_code = main(list(map(str, arguments)))
        return (exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture
def write_input_file(tmp_path):
    def write_file(content, name="kernel.mlir"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
