"""The CPU time and memory of `trace`, with its unwatched runs, patched and stock, against a plain run.

trace_speed.py REGISTRY PROGRAM ARGUMENT...
"""

import resource
import subprocess
import sys
import time

from patchkit.difftest.building.context import BuildContext
from patchkit.difftest.tracing.outputs import Exclusions
from patchkit.ops.common.context import Context
from patchkit.ops.common.reporter import CallbackReporter
from patchkit.ops.trace import TIMEOUT
from patchkit.verify.options import VerifyOptions
from patchkit.verify.trace.tracing import Tracing


def cpu_seconds():
    return sum(sum(resource.getrusage(it)[:2]) for it in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def timed(work):
    cpu, wall = cpu_seconds(), time.monotonic()
    result = work()
    return result, cpu_seconds() - cpu, time.monotonic() - wall


def main(registry, *command):
    context = Context(registry, CallbackReporter(None))
    tracing = Tracing(
        context.plan,
        context.registry,
        VerifyOptions(backends=["cpu"]),
        command,
        BuildContext(),
        TIMEOUT,
        Exclusions(),
    )
    side = tracing.side().build()
    (build,) = side.builds.values()
    plain = [build.folder / tracing.tracer.program.target, *command[1:]]
    env = {"LD_LIBRARY_PATH": str(build.folder), "PATCHKIT_TRACE": ""}  # the hook then does nothing
    runs = [timed(lambda: subprocess.run(plain, env=env, capture_output=True, check=True)) for _ in range(3)]
    _, plain_cpu, plain_wall = min(runs, key=lambda it: it[1])
    stock, tracer = tracing.side(is_stock=True).build(), tracing.tracer

    def all_runs():
        done = tracer.trace(side)
        return done, tracer.against(done, stock) or tracer.left_alone(done, stock)

    (trace, mismatch), cpu, wall = timed(all_runs)
    print(f"{trace.seen.nodes.total()} nodes, {len(trace.seen.suspects)} findings")
    print(f"unwatched: {trace.unwatched or 'the same'}; on stock: {mismatch or 'the same'}")
    print(f"plain:  {plain_cpu:.1f} CPU seconds, {plain_wall:.1f} s")
    print(f"traced: {cpu:.1f} CPU seconds, {wall:.1f} s")
    print(f"ratio:  {cpu / plain_cpu:.1f} in CPU time, {wall / plain_wall:.1f} on the clock")
    print(f"patchkit's peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
