"""A server that is a step, repeated in a thread."""

import abc
import threading

from networking_calico.tests.rig.server import Server


class Repeating(Server):
    def __init__(self, seconds):
        self._seconds = seconds
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @abc.abstractmethod
    def step(self):
        """An exception ends the thread, and pytest reports it."""

    def start(self):
        self._thread.start()

    def close(self):
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self):
        while not self._stopping.wait(self._seconds):
            self.step()
