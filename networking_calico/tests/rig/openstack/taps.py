"""A compute host's tap devices, as files that the hypervisor writes and Felix reads."""

from pathlib import Path


class Taps:
    """Only taps that a VM has attached to are kept: Felix can't tell the others from none."""

    def __init__(self, state_path):
        self._folder = Path(state_path, "taps")

    def attach(self, name):
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / name).touch()

    def remove(self, name):
        (self._folder / name).unlink(missing_ok=True)

    def clear(self):
        for name in self.attached():
            self.remove(name)

    def attached(self):
        return {path.name for path in self._folder.glob("*")}
