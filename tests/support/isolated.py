"""Ray runs only where nothing but loopback can be reached: `unshare -rn python isolated.py COMMAND...`."""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 0x1


def is_isolated():
    """A new namespace may list tunnels that are down, so it is the routes that tell."""
    return "ISOLATED" in os.environ and not Path("/proc/net/route").read_text().splitlines()[1:]


def attempts_to_leave():
    """How often anything in this namespace has tried an address that is not loopback."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | {"ISOLATED": "1"})
