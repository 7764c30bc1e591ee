"""The entry point of ``calico-resync``, at the path that installed scripts name."""

from networking_calico.commands.resync import main

__all__ = ["main"]
