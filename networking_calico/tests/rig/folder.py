"""The temporary folder in which a rig keeps its files."""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path


@contextlib.contextmanager
def temporary_folder():
    """Yield a new folder, and remove it afterwards unless RIG_KEEP is set."""
    folder = Path(tempfile.mkdtemp(prefix="calico-rig-"))
    try:
        yield folder
    finally:
        if os.environ.get("RIG_KEEP"):
            print(f"Kept the servers' files and logs in {folder}", file=sys.stderr)
        else:
            shutil.rmtree(folder)
