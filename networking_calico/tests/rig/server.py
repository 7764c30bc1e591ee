"""The life cycle that all of the rig's servers share."""

import abc


class Server(abc.ABC):
    """Entering starts the server; leaving, or a failed start, closes it."""

    @abc.abstractmethod
    def start(self):
        """Return once the server answers."""

    @abc.abstractmethod
    def close(self):
        """End the server for good, whatever state it is in, and release its ports."""

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.close()
