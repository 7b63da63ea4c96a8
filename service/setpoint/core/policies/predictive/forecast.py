"""The request rate one start-up time from now, and how far off that is likely to be."""

from operator import sub

from msgspec import Struct, field

from setpoint.core.policies.predictive.learning import DAY_S, Regression, blend

# Each is four to six times the last, so their differences show trends from seconds to hours.
_MEMORIES_S = (5.0, 30.0, 150.0, 600.0, 2400.0, 9600.0)
_RECENT_ERROR_S = 900.0
_FIRST_ERROR = 0.05  # As a share of the rate, until a forecast has been checked.
_CHECKS_PER_HORIZON = 8  # Forecasts closer together than this would teach the same thing twice.
_OUTLIER = 20  # An error of this many usual errors counts half, so that one freak cannot fix the weights.
_NEGLIGIBLE_RPS = 1e-6


class _Guess(Struct, frozen=True, array_like=True):
    """A forecast that waits for its outcome."""

    made_s: float
    start: float
    trends: list[float]
    expected: float
    omens: list[float]


class Forecast(Struct, array_like=True):
    """Rates and errors are in requests a second. Time is the age: the seconds of traffic seen."""

    age_s: float = 0.0
    averages: list[float] = field(default_factory=lambda: [0.0] * len(_MEMORIES_S))
    daily: float = 0.0
    peak: float = 0.0
    expected: float = 0.0
    error: float = 0.0
    recent_error: float = 0.0
    usual_error: float = 0.0
    checked: bool = False
    rise: Regression = field(default_factory=lambda: Regression.of(len(_MEMORIES_S) - 1))
    spread: Regression = field(default_factory=lambda: Regression.of(2))
    guesses: list[_Guess] = []

    @property
    def current(self) -> float:
        return self.averages[1]

    def observe(self, rate: float, elapsed_s: float) -> None:
        """Sets `expected`, which never falls as `rate` rises."""
        before = self.current
        shares = [elapsed_s / (elapsed_s + min(memory_s, self.age_s)) for memory_s in _MEMORIES_S]
        self.averages = [mean + (rate - mean) * share for mean, share in zip(self.averages, shares, strict=True)]
        self.daily = blend(self.daily, rate, elapsed_s, min(DAY_S, self.age_s))
        self.peak = max(self.averages[0], blend(self.peak, 0.0, elapsed_s, DAY_S))
        self.age_s += elapsed_s
        # The weights may have learned that a jump is followed by a dip. That must not turn more load into less.
        slope = shares[1] + self.rise.predict(_steps(shares))
        expected = self.current + self.rise.predict(_steps(self.averages)) - min(0.0, slope) * (rate - before)
        self.expected = max(0.0, expected)
        if not self.checked:
            self.error = self.recent_error = self.usual_error = _FIRST_ERROR * self.current

    def learn(self, horizon_s: float) -> None:
        """Checks the forecasts that have come due, and sets `error` for the next one."""
        spacing_s = horizon_s / _CHECKS_PER_HORIZON
        while self.guesses and self.guesses[0].made_s + horizon_s <= self.age_s:
            guess = self.guesses.pop(0)
            self._check(guess, self.guesses[0].made_s - guess.made_s if self.guesses else spacing_s)
        # Errors are larger when they have just been large, and may be when the rate is high.
        level = self.expected / (self.daily + _NEGLIGIBLE_RPS)
        omens = [self.recent_error - self.usual_error, (min(level, _OUTLIER) - 1) * self.usual_error]
        least = min(self.recent_error, self.usual_error) / 2
        self.error = max(least, self.usual_error + self.spread.predict(omens))
        if not self.guesses or self.guesses[-1].made_s + spacing_s <= self.age_s:
            self.guesses.append(_Guess(self.age_s, self.current, _steps(self.averages), self.expected, omens))

    def interrupt(self) -> None:
        self.guesses.clear()

    def _check(self, guess: _Guess, elapsed_s: float) -> None:
        miss = abs(self.current - guess.expected)
        noise = self.usual_error**2 + (miss / _OUTLIER) ** 2 + _NEGLIGIBLE_RPS**2
        self.rise.learn(guess.trends, self.current - guess.start, noise, elapsed_s)
        self.spread.learn(guess.omens, miss - self.usual_error, noise, elapsed_s)
        self.recent_error = blend(self.recent_error, miss, elapsed_s, min(_RECENT_ERROR_S, self.age_s))
        self.usual_error = blend(self.usual_error, miss, elapsed_s, min(DAY_S, self.age_s))
        self.checked = True


def _steps(values: list[float]) -> list[float]:
    return list(map(sub, values, values[1:]))
