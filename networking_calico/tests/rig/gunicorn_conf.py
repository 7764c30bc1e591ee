"""gunicorn's settings for Neutron's API. Unlike flags, a version that lacks one ignores it."""

import sys

WORKER_READY = "Neutron's API is loaded"

wsgi_app = "neutron.wsgi.api:application"
# A worker that a test has paused must not be taken for dead.
timeout = 0
# The socket would be in the user's home folder, and shared between rigs.
control_socket_disable = True


def post_fork(server, worker):
    # Neutron parses the command line, which is gunicorn's.
    del sys.argv[1:]


def post_worker_init(worker):
    worker.log.info(WORKER_READY)
