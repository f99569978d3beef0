import pytest

from boid_jax import cli


@pytest.fixture
def boid(capsys):
    def run(*arguments):
        status = 0
        try:
            cli.main(list(map(str, arguments)))
        except SystemExit as exit_:
            status = exit_.code
        return status, *capsys.readouterr()

    return run
