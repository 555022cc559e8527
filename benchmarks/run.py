"""Times polars-eval beside its peers, checks that they agree, and prints a Markdown table.

python benchmarks/run.py [WORDS...]    only the cases whose names hold any of WORDS
ROWS=100000 python benchmarks/run.py   a quick trial

It reads memory from /proc, and so needs Linux.
"""

import json
import math
import re
import resource
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import analyses
import cases
import on_spark
from common import FLOOR, US

CASES = cases.CASES | analyses.CASES | on_spark.CASES
SECONDS, MEMORY = 240, 16 << 30
#: Loaded before the clock starts.
MODULES = {
    "scikit-learn": ["sklearn.isotonic", "sklearn.metrics", "sklearn.model_selection"],
    "imbalanced-learn": ["imblearn.over_sampling"],
    "polarbearings": ["polarbearings"],
    "lifelines": ["lifelines.utils"],
    "survival": ["survival"],
    "sliceline": ["sliceline"],
    "scoringrules": ["scoringrules"],
    "utilsforecast": ["utilsforecast.evaluation"],
    "pytrec_eval": ["pytrec_eval"],
    "polars-ds": ["polars_ds"],
    "rapidstats": ["rapidstats.metrics", "rapidstats.drift"],
}


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, contender):
    """The best of a few runs, and the peak memory beyond the input."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    work, data, times = CASES[name].contenders[contender], CASES[name].data(), []
    for module in MODULES.get(contender, []):
        import_module(module)
    Path("/proc/self/clear_refs").write_text("5")
    before, peak = megabytes("VmRSS"), 0
    while (sum(times) < 3 and len(times) < 300) or (len(times) < 3 and sum(times) < 8):
        start = time.perf_counter()
        answer = work(data)
        times.append(time.perf_counter() - start)
        peak = peak or megabytes("VmHWM")
    print(
        json.dumps(
            {
                "time": min(times),
                "extra": peak - before,
                "peak": peak,
                "answer": answer and float(answer),
            }
        )
    )


def apart(name, contender):
    command = [sys.executable, __file__, "--measure", name, contender]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return {"fault": f"over {SECONDS} s"}
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        return {"fault": "failed"}
    return json.loads(done.stdout.splitlines()[-1])


def duration(found):
    if "fault" in found:
        return found["fault"]
    ms = found["time"] * 1000
    return f"{ms:,.0f}" if ms >= 10 else f"{ms:.2f}"


def row(name):
    """Prints it, and tells whether every answer agreed."""
    peers = {contender: apart(name, contender) for contender in CASES[name].contenders}
    ours, floor = peers.pop(US), peers.pop(FLOOR, None)
    timed = {peer: found for peer, found in peers.items() if "time" in found}
    if "fault" in ours:
        print(f"| {name} | {ours['fault']} |")
        return False
    differ = [
        f"{peer} DISAGREES: {found['answer']} against {ours['answer']}"
        for peer, found in timed.items()
        if not math.isclose(found["answer"], ours["answer"], rel_tol=CASES[name].tolerance)
    ]
    others = ", ".join([*(f"{peer} {duration(found)}" for peer, found in peers.items()), *differ])
    ratio, memory = "", f"{ours['extra']:,.0f}"
    if timed:
        fastest = min(timed.values(), key=lambda found: found["time"])
        ratio = f"{fastest['time'] / ours['time']:.{1 + (fastest['time'] < ours['time'])}f}×"
        memory += f" / {fastest['extra']:,.0f}"
    else:
        others, memory = (
            f"none; the largest bound is {ours['answer']:.1e}",
            f"{ours['peak']:,.0f} in all",
        )
    cells = [
        name.replace(" 1 groups", " 1 group"),
        duration(ours),
        others,
        ratio,
        duration(floor) if floor else "",
        memory,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return not differ


if sys.argv[1:2] == ["--measure"]:
    measure(*sys.argv[2:])
else:
    print("| Case | Ours, ms | Others, ms | Speed-up | Floor, ms | Extra MB, ours / theirs |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    chosen = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    sys.exit(False in [row(name) for name in chosen])
