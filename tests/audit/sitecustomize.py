"""On PYTHONPATH, this logs each address that a Python process names, and blocks all but ours."""

import os
import socket
import sys

OURS = ("127.0.0.1", "::1", "::ffff:127.0.0.1", "localhost", socket.gethostname(), "", None)


def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    with open(os.environ["AUDIT_LOG"], "a") as log:
        log.write("ours\n" if host in OURS else f"{event} {host} {sys.argv}\n")
    if host not in OURS:
        raise OSError(f"{host} is not this machine")


sys.addaudithook(audit)
