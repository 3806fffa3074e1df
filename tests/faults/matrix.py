"""The fault matrix: every victim, fault and moment, on two Slurm nodes under each launcher.

    PYTHONPATH=tests python tests/faults/matrix.py COUNT [SEED] [WORD...] [OPTION...]

runs a seeded sample of the cases that have every WORD in their name, and prints the totals.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import threading
import time
import traceback
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from faults.trial import LAUNCHERS, SIGNALS, Case, Trial
from support.slurm import Cluster

VICTIMS = ["solver rank", "supervisor rank", "host", "launcher", "node"]
OWN_VICTIMS = {"model processes": ["model process"], "fit": ["learner"]}
COMPILED_MOMENTS = ["start-up", "evaluation", "between exchanges", "shutdown"]
MOMENTS = [*COMPILED_MOMENTS, "admission wait", "coalesced batch", "swap", "recording"]
FAILURES = "it hangs", "orphans", "a field changed", "a sample changed", "wrong cause"


def all_cases():
    for launcher, fault in itertools.product(LAUNCHERS, SIGNALS):
        for moment in *MOMENTS, *OWN_VICTIMS:
            for victim in *VICTIMS, *OWN_VICTIMS.get(moment, []):
                # A launcher has no exception, and is made to exit by SIGTERM.
                if (victim, fault) != ("launcher", "exception"):
                    yield Case(launcher, victim, fault, moment)
        victims = {"exception": ["host"], "exit": VICTIMS}.get(fault, [*VICTIMS, "agent"])
        for moment, victim in itertools.product(COMPILED_MOMENTS, victims):
            # A compiled solver has no supervisor, and a rank that has detached is not in the run.
            if victim != "supervisor rank" and (victim, moment) != ("solver rank", "shutdown"):
                yield Case(launcher, victim, fault, moment, "compiled")


CASES = list(all_cases())


def sample(count, seed, words=()):
    shuffled = random.Random(seed).sample(CASES, len(CASES))
    return [case for case in shuffled if all(word in str(case) for word in words)][:count]


def attempt(cluster, case):
    began = time.monotonic()
    try:
        result = Trial(cluster, case).run()._asdict()
    except AssertionError as error:
        result = {"kind": "FAILED", "cause": str(error)}
    except Exception:
        result = {"kind": "FAILED", "cause": traceback.format_exc()}
    return {"case": str(case), **result, "seconds": time.monotonic() - began}


def read_results(path):
    results = {}
    for line in path.read_text().splitlines() if path and path.exists() else ():
        with suppress(ValueError):  # a kill has cut the line short
            result = json.loads(line)
            results[result["case"]] = result
    return results


def run_cases(cases, jobs, path, results):
    waiting, lock = deque(cases), threading.Lock()

    def take():
        with suppress(IndexError):
            return waiting.popleft()

    def work():
        # A cluster each, so that whatever is left in one belongs to the case that has just ended.
        with Cluster() as cluster:
            while case := take():
                result = results[str(case)] = attempt(cluster, case)
                kind, cause = result["kind"], result["cause"]
                shown = cause if kind == "FAILED" else cause.splitlines()[0]
                with lock:
                    print(f"{kind}{', late' * result.get('is_late', 0)} | {case} | {shown}")
                    sys.stdout.flush()
                    if path:
                        with path.open("a") as file:
                            file.write(f"\n{json.dumps(result)}")

    with ThreadPoolExecutor(jobs) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(min(jobs, len(cases)))]:
                worker.result()
        finally:
            waiting.clear()


def print_totals(results):
    kinds = Counter(each["kind"] for each in results)
    failures = [each["cause"] for each in results if each["kind"] == "FAILED"]
    print(f"{len(results)} cases, {len(failures)} failed")
    for start in FAILURES:
        print(f"  {start}: {sum(text.startswith(start) for text in failures)}")
    unknown = kinds["vague"] + kinds["none"]
    print(f"cause recorded: {kinds['recorded']}, inferred: {kinds['inferred']}")
    share = unknown / max(len(results), 1)
    print(f"no cause: {unknown} ({share:.1%}), of which {kinds['vague']} are known to be killed")
    print(f"late: {sum(each.get('is_late', False) for each in results)}")
    deaths = [each for each in results if each.get("detected") and "SIGSTOP" not in each["case"]]
    for key in ("detected", "ended") if deaths else ():
        times = [each[key] for each in deaths]
        print(f"a death, {key}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
    if results:
        print(f"a case took {statistics.mean(each['seconds'] for each in results):.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int, help=f"of the {len(CASES)} cases")
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--jobs", type=int, default=1, help="cases that run side by side")
    parser.add_argument("--results", type=Path, help="append to this file, and skip what it has")
    parser.add_argument("--again", action="store_true", help="but not the failed or the late")
    given = parser.parse_args()
    cases, results = sample(given.count, given.seed, given.words), read_results(given.results)
    bad = {name for name, each in results.items() if each.get("is_late", True)}
    done = results.keys() - (bad if given.again else set())
    run_cases([c for c in cases if str(c) not in done], given.jobs, given.results, results)
    chosen = [results[str(case)] for case in cases]
    print_totals(chosen)
    return any(each.get("is_late", True) for each in chosen)


if __name__ == "__main__":
    sys.exit(main())
