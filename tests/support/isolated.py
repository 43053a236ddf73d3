"""Runs a command in a network namespace that has only loopback, which is where the tests start Ray.

Usage: `unshare --map-root-user --net python isolated.py COMMAND...`
"""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_SIOCSIFFLAGS = 0x8914  # The ioctl that sets the flags of a network interface.
_IFF_UP = 0x1


def is_isolated():
    """Return whether this script started the process, and no route leads out of its namespace."""
    if "ISOLATED" not in os.environ:
        return False

    # A new namespace may list tunnels that are down, so its interfaces would not tell.
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return not routes


def attempts_to_leave():
    """Return how often anything in this namespace has tried an address that is not loopback."""
    names, counts = Path("/proc/net/snmp").read_text().splitlines()[:2]
    column = names.split().index("OutNoRoutes")
    return int(counts.split()[column])


def _bring_up_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


if __name__ == "__main__":
    _bring_up_loopback()
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | {"ISOLATED": "1"})
