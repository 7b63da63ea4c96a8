"""Misses that more replicas do not cure, such as those of very long prompts or of a slow dependency."""

from msgspec import Struct, field

_LIGHT_LOAD = 0.2
_HEAVY_LOAD = 0.45
_MEMORY_S = 600.0
_TRIAL_S = 300.0
_EVIDENCE = 10  # Fewer misses than this could be chance.
_CURED = 0.8  # The share that misses must fall to this part of what it was.


class _Tally(Struct, array_like=True):
    """The last ten minutes that were spent at some loads, however long ago."""

    requests: float = 0.0
    misses: float = 0.0
    seconds: float = 0.0

    @property
    def share(self) -> float:
        return self.misses / self.requests if self.requests else 0.0

    def add(self, requests: float, misses: float, elapsed_s: float) -> None:
        kept = _MEMORY_S / (_MEMORY_S + elapsed_s)
        self.requests, self.misses = self.requests * kept + requests, self.misses * kept + misses
        self.seconds += elapsed_s


class Futility(Struct, array_like=True):
    """Misses lower the load, and that is the trial: it is `proved` if a light load misses as much as a heavy one."""

    light: _Tally = field(default_factory=_Tally)
    heavy: _Tally = field(default_factory=_Tally)
    proved: bool = False

    def record(self, load: float, requests: float, misses: float, allowed: float, elapsed_s: float) -> None:
        light, heavy = self.light, self.heavy
        if load < _LIGHT_LOAD:
            light.add(requests, misses, elapsed_s)
        elif load > _HEAVY_LOAD:
            heavy.add(requests, misses, elapsed_s)
            if heavy.share <= allowed:  # The trouble is over, and the next one needs a trial of its own.
                self.light = light = _Tally()
        tried = light.seconds >= _TRIAL_S and light.misses >= _EVIDENCE
        self.proved = tried and light.share > max(allowed, _CURED * heavy.share) and not 0 < heavy.share <= allowed
