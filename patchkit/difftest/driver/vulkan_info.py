"""Prints Vulkan's devices and layers as JSON: `python -I vulkan_info.py LOADER`."""

import ctypes
import json
import struct
import sys

_APPLICATION_INFO, _INSTANCE_CREATE_INFO = 0, 1  # VkStructureType
_VERSION_1_2 = 1 << 22 | 2 << 12
_MOST = 256  # devices or layers
_LAYER = struct.Struct("256sII256s")  # VkLayerProperties


def list_devices(vulkan: ctypes.CDLL) -> list[tuple[str, int, bool]]:
    """Each one's name, its VkPhysicalDeviceType, and whether it has Vulkan 1.2."""
    instance = ctypes.c_void_p()
    application = ctypes.create_string_buffer(
        struct.pack("iPPIPII", _APPLICATION_INFO, *[0] * 5, _VERSION_1_2)
    )
    info = struct.pack("iPIPIPIP", _INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application), *[0] * 4)
    if vulkan.vkCreateInstance(info, None, ctypes.byref(instance)):
        return []  # there is no driver
    count, handles = ctypes.c_uint32(_MOST), (ctypes.c_void_p * _MOST)()
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
        return []
    devices = []
    for handle in handles[: count.value]:
        properties = ctypes.create_string_buffer(4096)  # more than a VkPhysicalDeviceProperties
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        version, kind, name = struct.unpack_from("I12xi256s", properties.raw)
        devices.append((_text(name), kind, version >= _VERSION_1_2))
    return devices


def list_layers(vulkan: ctypes.CDLL) -> list[str]:
    count, layers = ctypes.c_uint32(_MOST), ctypes.create_string_buffer(_MOST * _LAYER.size)
    vulkan.vkEnumerateInstanceLayerProperties(ctypes.byref(count), layers)
    return [_text(name) for name, *_ in _LAYER.iter_unpack(layers.raw)][: count.value]


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


if __name__ == "__main__":
    loader = ctypes.CDLL(sys.argv[1])
    print(json.dumps({"devices": list_devices(loader), "layers": list_layers(loader)}))
