"""A client of the driver's resource manager (RM), through `/dev/nvidiactl`.

The layouts come from NVIDIA's open-gpu-kernel-modules, releases 515 to 595. They are not a stable API,
so every status is checked.
"""

import ctypes
import mmap
import struct
from contextlib import ExitStack
from typing import NamedTuple

from gpuwitness.sources.system import Devices

CONTROL_NODE = "/dev/nvidiactl"
OLDEST_DRIVER = 515

_ESC_CONTROL, _ESC_ALLOC, _ESC_MAP, _ESC_CARD_INFO, _ESC_REGISTER_FD = 0x2A, 0x2B, 0x4E, 200, 201
_CLASS_CLIENT, _CLASS_DEVICE, _CLASS_SUBDEVICE, _CLASS_MEMORY = 0x41, 0x80, 0x2080, 0x90CE
_GET_ID_INFO, _GET_UUID, _GET_ARCHITECTURE, _GET_TIME = 0x205, 0x2080014A, 0x20801701, 0x20800403
_GET_MIG_INSTANCES, _GET_WATCHDOG = 0x2080018B, 0x20802209
_WATCHDOG_RUNNING = 0x2

_CARD = struct.Struct("<?15xI36xI12x")  # valid, GPU id, minor number
_MAX_CARDS = 32
_CALL = struct.Struct("<IIIIQII")  # NVOS21 and NVOS54: three handles or numbers, flags, pointer, size, status
_MAP = struct.Struct("<III4xQQQIIi4x")
_MEMORY = struct.Struct("<I20xII32xQ")  # owner, attributes, more attributes, size
_CONTIGUOUS_SYSTEM_MEMORY, _READ_ONLY = 0x12000000, 0x400000


class RmError(Exception):
    """The driver answered with a status other than success."""

    def __init__(self, what: str, status: int, parameters: bytes = b"") -> None:
        super().__init__(f"{what} failed with status {status:#x}")
        self.status, self.parameters = status, parameters


class Card(NamedTuple):
    """A GPU as the driver numbers it."""

    gpu_id: int
    minor: int


class Client:
    """Closing it frees everything that it allocated."""

    def __init__(self, devices: Devices, driver_major: int) -> None:
        self._devices, self.driver_major = devices, driver_major
        self._files = ExitStack()
        self._control = self._open(CONTROL_NODE)
        self.handle = 0
        try:
            self.handle = self.alloc(0, _CLASS_CLIENT, bytes(4))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._files.close()

    def cards(self) -> list[Card]:
        table = self._ioctl(self._control, _ESC_CARD_INFO, bytes(_CARD.size * _MAX_CARDS))
        return [Card(gpu_id, minor) for valid, gpu_id, minor in _CARD.iter_unpack(table) if valid]

    def attach(self, card: Card) -> int:
        """Returns the handle of the card's subdevice, which takes the calls about one GPU."""
        node = self._open(f"/dev/nvidia{card.minor}")
        self._ioctl(node, _ESC_REGISTER_FD, struct.pack("<i", self._control))
        info = self.control(self.handle, _GET_ID_INFO, struct.pack("<I28x", card.gpu_id))
        (instance,) = struct.unpack_from("<I", info, 8)
        device = self.alloc(self.handle, _CLASS_DEVICE, struct.pack("<II48x", instance, self.handle))
        return self.alloc(device, _CLASS_SUBDEVICE, bytes(4))

    def uuid(self, subdevice: int) -> str:
        answer = self.control(subdevice, _GET_UUID, bytes(268))
        return answer[12:].partition(b"\0")[0].decode("ascii", "replace")

    def architecture(self, subdevice: int) -> int:
        return int.from_bytes(self.control(subdevice, _GET_ARCHITECTURE, bytes(16))[:4], "little")

    def gpu_time_ns(self, subdevice: int) -> int:
        return int.from_bytes(self.control(subdevice, _GET_TIME, bytes(8)), "little")

    def has_mig(self, subdevice: int) -> bool:
        """The driver lists the instances, to any user, only while MIG is on."""
        return self._ask(subdevice, _GET_MIG_INSTANCES, 40) is not None

    def watchdog_runs(self, subdevice: int) -> bool:
        """False also if the driver will not say."""
        answer = self._ask(subdevice, _GET_WATCHDOG, 4)
        return bool(answer and answer[0] & _WATCHDOG_RUNNING)

    def shared_memory(self, size: int) -> tuple[int, mmap.mmap]:
        """Memory that the driver writes and we read: its handle and our view of it."""
        size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        owner = int.from_bytes(b"gpuw", "big")
        parameters = _MEMORY.pack(owner, _CONTIGUOUS_SYSTEM_MEMORY, _READ_ONLY, size)
        length = 128 if self.driver_major >= 545 else 120  # 545 added a NUMA node
        handle = self.alloc(self.handle, _CLASS_MEMORY, parameters.ljust(length, b"\0"))
        fd = self._open(CONTROL_NODE)  # a descriptor carries one mapping
        request = _MAP.pack(self.handle, self.handle, handle, 0, size, 0, 0, 1, fd)
        if status := _MAP.unpack(self._ioctl(self._control, _ESC_MAP, request))[6]:
            raise RmError("mapping the trace's buffer", status)
        return handle, self._files.enter_context(self._devices.map(fd, size))

    def alloc(self, parent: int, kind: int, parameters: bytes) -> int:
        buffer = ctypes.create_string_buffer(parameters, len(parameters))
        # Before 535 the call has no size, and the status is where the size now is.
        sized = self.driver_major >= 535
        request = _CALL.pack(self.handle, parent, 0, kind, ctypes.addressof(buffer), len(buffer) * sized, 0)
        reply = _CALL.unpack(self._ioctl(self._control, _ESC_ALLOC, request))
        if status := reply[6 if sized else 5]:
            raise RmError(f"allocating class {kind:#x}", status)
        return int(reply[2])

    def control(self, target: int, command: int, parameters: bytes = b"") -> bytes:
        buffer = ctypes.create_string_buffer(parameters, len(parameters))
        address = ctypes.addressof(buffer) if parameters else 0
        request = _CALL.pack(self.handle, target, command, 0, address, len(parameters), 0)
        if status := _CALL.unpack(self._ioctl(self._control, _ESC_CONTROL, request))[6]:
            raise RmError(f"control call {command:#x}", status, buffer.raw)
        return buffer.raw

    def _ask(self, target: int, command: int, size: int) -> bytes | None:
        try:
            return self.control(target, command, bytes(size))
        except (OSError, RmError):
            return None

    def _open(self, path: str) -> int:
        fd = self._devices.open(path)
        self._files.callback(self._devices.close, fd)
        return fd

    def _ioctl(self, fd: int, number: int, argument: bytes) -> bytearray:
        buffer = bytearray(argument)
        self._devices.ioctl(fd, 3 << 30 | len(buffer) << 16 | ord("F") << 8 | number, buffer)
        return buffer
