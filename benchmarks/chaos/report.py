"""A run's result: examples of whatever went wrong, then one line of JSON."""

import json

from benchmarks.chaos.checker import findings

EXAMPLES = 5


def report(faults, evidence):
    """Print the result, and return the exit status."""
    wrong, unjudged = findings(evidence)
    for kind, examples in wrong.items():
        for example in examples[:EXAMPLES]:
            print(f"{kind}: {example}")
    distinct = len(set(evidence.commands))
    result = {
        "faults": faults.injected.total(),
        **{kind: len(examples) for kind, examples in wrong.items()},
        "events": sum(map(len, evidence.events.values())),
        "commands": distinct,
        "repeated": len(evidence.commands) - distinct,
        "unjudged": len(unjudged),
        "outboxes_orphaned": faults.outboxes_orphaned,
        "kinds": dict(sorted(faults.injected.items())),
    }
    print(json.dumps(result))
    return int(any(wrong.values()))
