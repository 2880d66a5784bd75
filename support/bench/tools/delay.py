"""Delays the packets of the TUN device NAME by MILLISECONDS, and sends each back where it came from.

The source and the destination are swapped, so a connection to the device's peer address reaches
this host's own address, after the delay in each direction. TCP runs from end to end, with its real
buffers and its slow start, which a relay of streams would hide. Nothing is dropped or rate-limited.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF = 0x400454CA
TUNSETOFFLOAD = 0x400454D0
IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x1, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4 = 0x1, 0x2
# The IP header follows the offload header.
IP = 10
SOURCE = slice(IP + 12, IP + 16)
DESTINATION = slice(IP + 16, IP + 20)
MAX_PACKET_BYTES = IP + 65536


def main(name: str, delay: float) -> None:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), flags))
    # Segments pass in runs of up to 64 KiB, so that this takes little of the processor.
    fcntl.ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)
    print("ready", flush=True)
    queue: deque[tuple[float, bytearray]] = deque()
    while True:
        wait = max(0.0, queue[0][0] - time.monotonic()) if queue else None
        if select.select([device], [], [], wait)[0]:
            packet = bytearray(os.read(device, MAX_PACKET_BYTES))
            if packet[IP] >> 4 == 4:
                # The checksums are sums, so they stay right.
                packet[SOURCE], packet[DESTINATION] = packet[DESTINATION], packet[SOURCE]
                queue.append((time.monotonic() + delay, packet))
        while queue and queue[0][0] <= time.monotonic():
            os.write(device, queue.popleft()[1])


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]) / 1000)
