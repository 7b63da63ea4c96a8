"""A run's result: examples of whatever went wrong, then one line of JSON."""

import json

from benchmarks.chaos.broker_faults import silences
from benchmarks.chaos.checker import findings

EXAMPLES = 5


def report(faults, evidence):
    """Print the result, and return the exit status."""
    wrong, unjudged = findings(evidence)
    for kind, examples in wrong.items():
        for example in examples[:EXAMPLES]:
            print(f"{kind}: {example}")
    distinct = len(set(evidence.commands))
    by_fault = silences(faults.episodes, evidence.commands)
    result = {
        "faults": faults.injected.total(),
        **{kind: len(examples) for kind, examples in wrong.items()},
        "events": sum(map(len, evidence.events.values())),
        "commands": distinct,
        "repeated": len(evidence.commands) - distinct,
        "unjudged": len(unjudged),
        "outboxes_orphaned": faults.outboxes_orphaned,
        "longest_healthy_silence_s": max((each["healthy"] or 0 for each in by_fault.values()), default=None),
        "silence_s": by_fault,
        "kinds": dict(sorted(faults.injected.items())),
    }
    print(json.dumps(result))
    return int(any(wrong.values()))
