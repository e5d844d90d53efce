"""The `g` of a case whose source is WGSL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import wgpu

from patchkit.difftest.driver.session import LLVMPIPE_LOOP_LIMIT, StopRun
from patchkit.difftest.runs import RunOutcome
from patchkit.difftest.targets.standalone import wgsl
from patchkit.difftest.targets.standalone.buffer import Buffer
from patchkit.difftest.targets.standalone.kernel import KernelParameter
from patchkit.difftest.targets.standalone.session import KernelSession, Shape, launch_shape
from patchkit.graphs.evaluation import Array

_USAGE = "STORAGE|UNIFORM|COPY_SRC|COPY_DST"


@dataclass(frozen=True)
class _WgslAllocation:
    handle: Any

    def write(self, offset: int, data: Array) -> None:
        if data.size:
            wgsl.find_device().queue.write_buffer(self.handle, offset, data)

    def read(self, offset: int, size: int) -> Array:
        data = wgsl.find_device().queue.read_buffer(self.handle, offset, size) if size else b""
        return np.frombuffer(data, np.uint8)


@dataclass(frozen=True)
class _Dispatch:
    pipeline: Any
    groups: list[Any]
    workgroups: tuple[int, ...]


class WgslSession(KernelSession):
    def open(self) -> None:
        self._device = wgsl.find_device()
        self.record(device=wgsl.device_name())
        self.loop_limit = LLVMPIPE_LOOP_LIMIT if "llvmpipe" in wgsl.device_name() else None
        super().open()

    def uniform(self, **fields: float) -> Buffer:
        """A struct of 32-bit fields in this order: an int is a u32 or an i32, and a float an f32."""
        words = b"".join(map(_word, fields.values()))
        return self.input(np.frombuffer(words + bytes(-len(words) % 16), np.uint32), name="uniform")

    def launch(self, workgroups: Shape, *buffers: Buffer, entry: str = "") -> None:
        """Dispatch at the next run, with a buffer for each binding: by group, and then by binding."""
        if not all(isinstance(buffer, Buffer) for buffer in buffers):
            raise TypeError("a shader takes only buffers; put numbers in g.uniform(name=value)")
        shape = launch_shape("dispatch", workgroups, [self._limit("compute-workgroups-per-dimension")] * 3)
        kernel, compiled = self._kernel(entry, buffers)
        code = compiled.code.decode()
        with self.under_test():  # the driver compiles it here
            pipeline, layouts = wgsl.pipeline(code, compiled.symbol, kernel.flags, compiled.parameters)
        # WebGPU keeps a stray write inside the binding, so only a guard that is bound too can see one.
        guarded = "arrayLength" not in wgsl.without_comments(code)
        entries: list[list[Any]] = [[] for _ in layouts]
        for parameter, buffer in zip(compiled.parameters, buffers, strict=True):
            entries[parameter.group].append(self._binding(parameter, buffer, guarded))
        try:
            groups = [
                self._device.create_bind_group(layout=layout, entries=group)
                for layout, group in zip(layouts, entries, strict=True)
            ]
            self._encode([_Dispatch(pipeline, groups, shape)])
        except wgpu.GPUValidationError as error:
            self._reject_arguments(
                kernel, f"does not take these buffers: {' '.join(wgsl.explain(error).split())}"
            )
        words = max((it.nbytes // 4 for it in buffers), default=0)
        self.longest_sum = max(self.longest_sum, words // (prod(shape) or 1))
        self._queue(_Dispatch(pipeline, groups, shape), buffers)

    def _binding(self, parameter: KernelParameter, buffer: Buffer, guarded: bool) -> dict[str, Any]:
        space = "uniform" if parameter.kind == "uniform" else "storage"
        most = self._limit(f"{space}-buffer-binding-size")
        if buffer.nbytes > most:
            self.skip(f"{buffer.name} has {buffer.nbytes:,} bytes, and this device binds {most:,} at most")
        size = min(most, buffer.nbytes + (buffer.margin if guarded and space == "storage" else 0))
        if not size:  # wgpu would bind all the rest
            raise ValueError(f"{buffer.name} is empty, and WebGPU binds no empty buffer")
        assert isinstance(buffer.memory, _WgslAllocation)
        resource = {"buffer": buffer.memory.handle, "offset": buffer.margin, "size": size}
        return {"binding": parameter.binding, "resource": resource}

    def _limit(self, name: str) -> int:
        return int(self._device.limits[f"max-{name}"])

    def _allocate(self, size: int) -> _WgslAllocation:
        if size % 4:
            raise ValueError("WebGPU needs a buffer's bytes to be a multiple of 4, so pad it")
        if size > self._limit("buffer-size"):
            self.skip(f"the device has no room for {size:,} bytes")
        try:
            return _WgslAllocation(self._device.create_buffer(size=size, usage=_USAGE))
        except wgpu.GPUOutOfMemoryError:
            self.skip(f"the device has no room for {size:,} bytes")

    def _encode(self, dispatches: Sequence[_Dispatch]) -> Any:
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for dispatch in dispatches:
            compute.set_pipeline(dispatch.pipeline)
            for index, group in enumerate(dispatch.groups):
                compute.set_bind_group(index, group)
            compute.dispatch_workgroups(*dispatch.workgroups)
        compute.end()
        return encoder.finish()

    def _submit(self, launches: Sequence[_Dispatch], times: int) -> None:
        commands = self._encode([*launches] * times)
        try:
            self._device.queue.submit([commands])
            self._device.queue.on_submitted_work_done_sync()
        except (wgpu.GPUError, RuntimeError) as error:
            raise StopRun(RunOutcome.CRASH, wgsl.explain(error)) from None


def _word(value: float) -> bytes:
    if isinstance(value, float | np.floating):
        return np.float32(value).tobytes()
    if not isinstance(value, int | np.integer) or not -(1 << 31) <= int(value) < 1 << 32:
        raise ValueError(f"{value!r} is no 32-bit number; g.input takes a NumPy record of any layout")
    return int(value).to_bytes(4, "little", signed=bool(value < 0))
