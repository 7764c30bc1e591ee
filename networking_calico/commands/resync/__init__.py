"""The ``calico-resync`` command."""

from collections.abc import Sequence

from networking_calico.commands import keep_eventlet_out, output
from networking_calico.commands.resync import arguments
from networking_calico.commands.signals import stop_on_signals
from networking_calico.errors import Error, InputError, StoppedError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parsed = arguments.parse(argv)
    keep_eventlet_out()
    try:
        with stop_on_signals() as stop:
            # Imported late so that --help is quick, and Ctrl-C during start-up is handled.
            from networking_calico.commands.resync import command

            return command.run(parsed, stop)
    except KeyboardInterrupt:
        return _fail(StoppedError())
    except Error as error:
        return _fail(error)


def _fail(error: Error) -> int:
    output.write_error(arguments.PROGRAM, error)
    return arguments.EXIT_BAD_INPUT if isinstance(error, InputError) else arguments.EXIT_FAILED
