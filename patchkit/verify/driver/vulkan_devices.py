"""Prints Vulkan's devices as JSON: `python -I vulkan_devices.py LOADER`. It needs nothing of patchkit."""

import ctypes
import json
import struct
import sys

_APPLICATION_INFO, _INSTANCE_CREATE_INFO = 0, 1  # VkStructureType
_VERSION_1_2 = 1 << 22 | 2 << 12
_MOST_DEVICES = 64


def list_devices(loader: str) -> list[tuple[str, int, bool]]:
    """Each one's name, its VkPhysicalDeviceType, and whether it has Vulkan 1.2."""
    vulkan, instance = ctypes.CDLL(loader), ctypes.c_void_p()
    application = ctypes.create_string_buffer(
        struct.pack("iPPIPII", _APPLICATION_INFO, *[0] * 5, _VERSION_1_2)
    )
    info = struct.pack("iPIPIPIP", _INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application), *[0] * 4)
    if vulkan.vkCreateInstance(info, None, ctypes.byref(instance)):
        return []  # there is no driver
    count, handles = ctypes.c_uint32(_MOST_DEVICES), (ctypes.c_void_p * _MOST_DEVICES)()
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
        return []
    devices = []
    for handle in handles[: count.value]:
        properties = ctypes.create_string_buffer(4096)  # more than a VkPhysicalDeviceProperties
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        version, kind, name = struct.unpack_from("I12xi256s", properties.raw)
        devices.append((name.partition(b"\0")[0].decode(errors="replace"), kind, version >= _VERSION_1_2))
    return devices


if __name__ == "__main__":
    print(json.dumps(list_devices(sys.argv[1])))
