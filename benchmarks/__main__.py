"""python -m benchmarks [--long] [--rounds N] [PATTERN ...]"""

import argparse
import fnmatch
import importlib
import pkgutil

from benchmarks import jobs
from benchmarks.harness import measure, verdicts

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("patterns", nargs="*", default=["*"], help="MODULE[/JOB] or MATRIX[/CASE[/SHAPE]], with wildcards")
parser.add_argument("--long", action="store_true", help="also run the jobs that take minutes")
parser.add_argument("--rounds", type=int)
arguments = parser.parse_args()


def patterns_in(group):
    """What the patterns ask for within a module of jobs, or within a matrix."""
    parts = [pattern.partition("/") for pattern in arguments.patterns]
    return [rest or "*" for first, _, rest in parts if fnmatch.fnmatch(group, first)]


def cells_in(matrix):
    wanted = [pattern for each in patterns_in(matrix) for pattern in (each, f"{each}/*")]
    return lambda cell: any(fnmatch.fnmatch(cell, pattern) for pattern in wanted)


if patterns_in("memory"):  # First, because it forks.
    from benchmarks.memory.matrix import run

    run(cells_in("memory"))


def report(findings):
    """Each is a text, and whether it meets its goal: None if it has none."""
    for text, met in findings:
        print(f"  {'' if met is None else 'met' if met else 'MISSED':<6} {text}", flush=True)


for info in pkgutil.iter_modules(jobs.__path__):
    wanted = patterns_in(info.name)
    module_name = f"{jobs.__name__}.{info.name}"
    module, measured = wanted and importlib.import_module(module_name), []
    for job in module.JOBS if wanted else []:
        if any(fnmatch.fnmatch(job.name, pattern) for pattern in wanted) and (arguments.long or not job.long):
            measures = measure(module_name, job, arguments.rounds)
            print(f"{info.name}/{job.name}")
            for name, each in measures.items():
                print(f"  {name:<18} {each.seconds:>9.4f} s {each.cpu_seconds:>8.3f} s CPU {each.megabytes:>7.0f} MB")
            report(verdicts(job, measures))
            measured.append(measures)
    if measured and hasattr(module, "summary"):
        print(info.name)
        report(module.summary(measured))

if patterns_in("width"):
    from benchmarks.width import matrix

    matrix.run(cells_in("width"), arguments.rounds)
