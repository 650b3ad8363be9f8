"""Fuzzes the decoders with atheris: `python -m tests.fuzz [--seconds N] [TARGET...]`."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

# The code whose coverage guides each target. Instrumenting more only makes the start slow.
GUIDES = {
    "value": ["gymwire.wire", "gymwire_server.policy"],
    "space": ["gymwire.wire"],
    "snapshot": ["gymwire.wire", "gymwire_envs", "gymwire_server.snapshot_methods", "gymwire_server.worker"],
    "direct": ["gymwire.wire", "gymwire_server.worker", "gymwire_server.front.direct_listener"],
    "maze": ["gymwire_envs"],
}
NAMES = tuple(GUIDES)
FINDINGS = Path("build/fuzz")


def fuzz(name, seconds, corpus):
    """Never returns: libFuzzer ends the process."""
    import atheris

    with atheris.instrument_imports(include=GUIDES[name]):
        from tests.fuzz.targets import TARGETS

    def mutator(data, size, seed):
        return target.mutated(data, seed, lambda: atheris.Mutate(data, size))[:size]

    target = TARGETS[name]
    warnings.simplefilter("ignore")
    for index, seed in enumerate(target.seeds()):
        Path(corpus, str(index)).write_bytes(seed)
    flags = {
        "max_total_time": seconds,
        "max_len": 16_384,
        "timeout": 20,
        "rss_limit_mb": 1024,
        "artifact_prefix": FINDINGS / f"{name}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    arguments = [name, corpus, *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, target.run, custom_mutator=mutator)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--seconds", type=int, default=22, help="for each target")
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seconds < 1 or not set(options.targets) <= set(NAMES):
        parser.error(f"expected at least one second, and targets among {', '.join(NAMES)}")
    if options.corpus:
        fuzz(options.targets[0], options.seconds, options.corpus)
    FINDINGS.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.targets:
        with tempfile.TemporaryDirectory() as corpus:
            command = [sys.executable, "-m", "tests.fuzz", name, f"--seconds={options.seconds}"]
            run = subprocess.run([*command, "--corpus", corpus], capture_output=True, check=False)
        lines = (run.stdout + run.stderr).decode(errors="replace").splitlines()
        if run.returncode:
            failed.append(name)
            print(*(line for line in lines if "Instrumenting" not in line), sep="\n")
        else:
            count = next(line.split()[-1] for line in lines if "number_of_executed_units" in line)
            print(f"{name}: {count} inputs, no finding", flush=True)
    if failed:
        sys.exit(f"findings in {', '.join(failed)}: their inputs are in {FINDINGS}")


main()
