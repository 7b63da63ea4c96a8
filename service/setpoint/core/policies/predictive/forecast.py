"""The request rate one start-up time from now, and how far off that is likely to be."""

from operator import sub

from msgspec import Struct, field

from setpoint.core.base import stored_names
from setpoint.core.policies.predictive.learning import DAY_S, WEEK_S, RecursiveLeastSquares, ewma

# Each is four to six times the last, so their differences show trends from seconds to hours.
_MEMORIES_S = (5.0, 30.0, 150.0, 600.0, 2400.0, 9600.0)
_RECENT_ERROR_S = 900.0
_FIRST_ERROR = 0.05  # As a share of the rate, until a forecast has been checked.
_CHECKS_PER_HORIZON = 4  # Forecasts closer together than this would teach the same thing twice.
_OUTLIER = 20  # An error of this many usual errors counts half, so that one freak cannot fix the weights.
_MOST_OVER_PEAK = 2.0  # Neither the forecast nor its margin may claim more than this many times the peak.
_SURGE = 6  # Errors. One reading is about twice as noisy as the forecast, so noise seldom rises this far.
_NEGLIGIBLE_RPS = 1e-6


class _PendingForecast(Struct, frozen=True, gc=False, array_like=True, rename=stored_names.PENDING_FORECAST):
    """A forecast that waits for its outcome."""

    made_s: float
    start: float
    trends: list[float]
    expected: float
    error_features: list[float]


class Forecast(Struct, array_like=True, rename=stored_names.FORECAST):
    """Rates and errors are in requests a second. Time is the age: the seconds of traffic seen.

    `trend_model` learns how the rate goes on from its trends, and `error_model` how the error differs from the usual
    one. They start from the belief that the rate stays where it is, and that the next error is like the recent ones.
    """

    age_s: float = 0.0
    averages: list[float] = field(default_factory=lambda: [0.0] * len(_MEMORIES_S))
    daily: float = 0.0
    peak: float = 0.0
    expected: float = 0.0
    error: float = 0.0
    recent_error: float = 0.0
    usual_error: float = 0.0
    usual_swing: float = 0.0
    checked: bool = False
    trend_model: RecursiveLeastSquares = field(
        default_factory=lambda: RecursiveLeastSquares.starting_from(0.0, 0.0, 0.0, 0.0, 0.0)
    )
    error_model: RecursiveLeastSquares = field(
        default_factory=lambda: RecursiveLeastSquares.starting_from(1.0, 0.0, 0.0, 0.0, 0.0)
    )
    pending: list[_PendingForecast] = []
    last_rates: tuple[float, float] = (0.0, 0.0)

    @property
    def current(self) -> float:
        return self.averages[1]

    @property
    def surge(self) -> float:
        """The lower of the last two rates, if even that has risen too far for noise, and otherwise zero."""
        rate = min(self.last_rates)
        return rate if rate > self.averages[2] + _SURGE * self.recent_error else 0.0

    def to_peak(self, rate: float) -> float:
        return self.peak / rate if rate else 1.0

    def observe(self, rate: float, elapsed_s: float) -> None:
        """Sets `expected`, which never falls as `rate` rises."""
        before, age_s = self.current, self.age_s
        shares = [elapsed_s / (elapsed_s + (memory_s if memory_s < age_s else age_s)) for memory_s in _MEMORIES_S]
        self.averages = [mean + (rate - mean) * share for mean, share in zip(self.averages, shares, strict=True)]
        self.daily = ewma(self.daily, rate, elapsed_s, min(DAY_S, age_s))
        self.peak = max(self.averages[0], ewma(self.peak, 0.0, elapsed_s, WEEK_S))
        self.age_s, self.last_rates = age_s + elapsed_s, (self.last_rates[1], rate)
        # The weights may have learned that a jump is followed by a dip. That must not turn more load into less.
        slope = shares[1] + self.trend_model.predict(_steps(shares))
        expected = self.current + self.trend_model.predict(_steps(self.averages)) - min(0.0, slope) * (rate - before)
        self.expected = min(max(0.0, expected), _MOST_OVER_PEAK * self.peak)
        if not self.checked:
            self.error = self.recent_error = self.usual_error = _FIRST_ERROR * self.current

    def cover(self, margin: float) -> float:
        """The rate to provide for. A margin buys less the further it reaches past any traffic yet seen."""
        limit = _MOST_OVER_PEAK * self.peak + _NEGLIGIBLE_RPS
        return max(self.current, self.expected + margin / (1 + margin / limit))

    def learn(self, horizon_s: float, elapsed_s: float) -> None:
        """Checks the forecasts that have come due, and sets `error` for the next one."""
        spacing_s = horizon_s / _CHECKS_PER_HORIZON
        while self.pending and self.pending[0].made_s + horizon_s <= self.age_s:
            guess = self.pending.pop(0)
            self._check(guess, self.pending[0].made_s - guess.made_s if self.pending else spacing_s)
        trends = _steps(self.averages)
        self.usual_swing = ewma(self.usual_swing, abs(trends[1]), elapsed_s, min(DAY_S, self.age_s))
        error_features = self._error_features(trends)
        least = min(self.recent_error, self.usual_error) / 2
        self.error = max(least, self.usual_error + self.error_model.predict(error_features))
        if not self.pending or self.pending[-1].made_s + spacing_s <= self.age_s:
            self.pending.append(_PendingForecast(self.age_s, self.current, trends, self.expected, error_features))

    def reset_windows(self) -> None:
        self.pending.clear()

    def _error_features(self, trends: list[float]) -> list[float]:
        """What may foretell a large error: large ones of late, a high rate, a fast one either way, a rising one."""
        level = min(self.expected / (self.daily + _NEGLIGIBLE_RPS), _OUTLIER)
        swing = abs(trends[1]) - self.usual_swing
        return [self.recent_error - self.usual_error, (level - 1) * self.usual_error, swing, *trends[:2]]

    def _check(self, guess: _PendingForecast, elapsed_s: float) -> None:
        # Traffic that has gone is no reason to keep a margin, so a fall counts for no more than what is left.
        miss = min(abs(self.current - guess.expected), self.current)
        noise = self.usual_error**2 + (miss / _OUTLIER) ** 2 + _NEGLIGIBLE_RPS**2
        self.trend_model.learn(guess.trends, self.current - guess.start, noise, elapsed_s)
        self.error_model.learn(guess.error_features, miss - self.usual_error, noise, elapsed_s)
        self.recent_error = ewma(self.recent_error, miss, elapsed_s, min(_RECENT_ERROR_S, self.age_s))
        self.usual_error = ewma(self.usual_error, miss, elapsed_s, min(DAY_S, self.age_s))
        self.checked = True


def _steps(values: list[float]) -> list[float]:
    return list(map(sub, values, values[1:]))
