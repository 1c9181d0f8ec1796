"""The `lapdae` command: one message for any mistake, and one voice for many processes."""

import io
import os
import sys
from contextlib import ExitStack, redirect_stdout
from json import dumps
from typing import NoReturn

from cyclopts import CycloptsError

import lapdae
from lapdae.cli import learning, using  # noqa: F401 - they declare the commands
from lapdae.cli.display import is_leader, say
from lapdae.cli.options import app
from lapdae.progress import timing

_SHARED = ("pretrain", "embed", "probe", "finetune")


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    shared = bool(arguments) and arguments[0] in _SHARED and os.environ.get("WORLD_SIZE", "1") != "1"

    def fail(message: str, status: int = 2) -> NoReturn:
        say(f"lapdae: {message}")
        if "--json" in arguments and is_leader():
            print(dumps({"error": message}))
        sys.exit(status)

    try:
        with timing(), ExitStack() as surroundings:
            if shared:
                surroundings.enter_context(lapdae.teamwork())
            if not is_leader():
                surroundings.enter_context(redirect_stdout(io.StringIO()))
            if shared or is_leader():
                app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        fail(f"{' '.join(str(error).split())} See --help.")
    except lapdae.LapdaeError as error:
        fail(str(error))
    except OSError as error:  # a full disk, a missing permission
        fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except KeyboardInterrupt as error:
        fail(f"Interrupted. {error}".strip(), 130)
