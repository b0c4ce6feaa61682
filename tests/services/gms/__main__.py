"""Serves the stand-in on loopback until it is interrupted, and prints its address."""

import argparse
import contextlib
import threading

from tests.services.gms import GMS, VERSIONS

parser = argparse.ArgumentParser(prog="python -m tests.services.gms", description=__doc__)
parser.add_argument("--version", choices=VERSIONS, default="master")
parser.add_argument("--token", help="the token that it asks for")
options = parser.parse_args()
with GMS(token=options.token, log_requests=False) as gms, contextlib.suppress(KeyboardInterrupt):
    print(gms.use_version(options.version).url, flush=True)
    threading.Event().wait()
