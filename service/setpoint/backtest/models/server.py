"""One LLM server with continuous batching, chunked prefill and a finite KV cache, scheduled as vLLM schedules."""

from array import array
from collections import deque
from heapq import heapify, heappop, heappush
from math import ceil, inf, sqrt

from msgspec import Struct

from setpoint.backtest.hardware import Hardware

_MIN_PATIENCE_S = 60.0
_ADMISSION_WATERMARK = 0.99  # New requests leave the rest of the cache for the running ones to grow into.


class Request(Struct, gc=False):
    index: int  # Its place in the order of arrival.
    arrived: float
    prompt: int
    output: int
    generated: int = 0  # The tokens generated before a preemption, which must be read again.
    first_token_at: float = 0.0


class Samples:
    """One latency of each request, in the order of measurement."""

    def __init__(self) -> None:
        self.requests = array("q")
        self.seconds = array("d")

    def add(self, request: Request, seconds: float) -> None:
        self.requests.append(request.index)
        self.seconds.append(seconds)


class Latencies:
    """The latencies of a whole fleet's requests, and their limits.

    A client gives up when its request has been queued for `patience_s`, which then stands as its wait and its TTFT.
    """

    def __init__(self, max_ttft: float | None, max_tpot: float | None) -> None:
        self.patience_s = max(_MIN_PATIENCE_S, 2 * (max_ttft or 0))
        self.max_ttft = self.patience_s - 1e-6 if max_ttft is None else max_ttft
        self.max_tpot = inf if max_tpot is None else max_tpot
        self.wait, self.ttft, self.tpot = Samples(), Samples(), Samples()

    def abandon(self, request: Request) -> None:
        self.wait.add(request, self.patience_s)
        self.ttft.add(request, self.patience_s)


class Server:
    """One replica, simulated iteration by iteration.

    Each iteration decodes one token of every sequence, and spends the rest of its token budget on one prompt after
    another. When the cache overflows, the newest request is preempted, and later reads its whole context again.

    A run of iterations in which nothing starts or ends is summed in closed form, so a simulation costs a few steps for
    each request, and not one for each token. An iteration that has begun is completed, so `clock` may be ahead.
    """

    def __init__(self, name: str, hardware: Hardware, latencies: Latencies) -> None:
        self.name = name
        self.clock = 0.0
        self.queue: deque[Request] = deque()
        self.kv_tokens = 0
        self.requests = self.started = self.finished = self.late = self.slow = 0
        self.prompt_tokens = self.output_tokens = 0
        self.ttft_seconds = self.itl_seconds = 0.0
        self._hardware, self._latencies = hardware, latencies
        self._iterations = 0
        self._decoding: list[tuple[int, int, Request]] = []  # A heap by last iteration, then by order of arrival.
        self._prefilling: Request | None = None
        self._unread = 0  # The tokens of `_prefilling` that are still to be read.

    @property
    def ongoing(self) -> int:
        return len(self._decoding) + (self._prefilling is not None)

    @property
    def kv_share(self) -> float:
        return min(1.0, self.kv_tokens / self._hardware.kv_tokens)

    @property
    def unread_tokens(self) -> int:
        """The prompt tokens that a new request would wait behind."""
        return self._unread + sum(request.prompt + request.generated for request in self.queue)

    def routing_load(self) -> float:
        """What the router minimises: the requests that wait for a first token, and then the share of cache in use."""
        return len(self.queue) + (self._prefilling is not None) + self.kv_tokens / self._hardware.kv_tokens

    def next_change(self) -> float:
        """About when a request next starts or ends."""
        if self.queue or self._prefilling is not None:
            return self.clock
        if not (decoding := self._decoding):
            return inf
        iteration_s = self._hardware.iteration_s(len(decoding), self.kv_tokens, 0)
        return self.clock + (decoding[0][0] - self._iterations) * iteration_s

    def submit(self, request: Request, now: float) -> None:
        self.advance(now)
        self.requests += 1
        self.queue.append(request)

    def advance(self, until: float) -> None:
        decoding, capacity = self._decoding, self._hardware.kv_tokens
        while self.clock < until:
            if self._prefilling is not None or (self.queue and self._admit(len(decoding))):
                self._prefill()
            elif decoding:
                self._decode(until)
            else:
                self.clock = until
            while decoding and decoding[0][0] <= self._iterations:
                self._finish(heappop(decoding)[2])
            while self.kv_tokens > capacity:
                self._preempt()

    def _admit(self, sequences: int) -> bool:
        """Starts to read the next request in the queue, if there is room for its context."""
        hardware, latencies, queue = self._hardware, self._latencies, self.queue
        while queue:
            request = queue[0]
            context, waited = request.prompt + request.generated, self.clock - request.arrived
            too_long = request.prompt + request.output > hardware.kv_tokens
            if too_long or (waited > latencies.patience_s and not request.generated):
                latencies.abandon(queue.popleft())
                self.late += 1
                continue
            if sequences >= hardware.max_sequences or (
                sequences and self.kv_tokens + context > _ADMISSION_WATERMARK * hardware.kv_tokens
            ):
                return False
            if not request.generated:
                latencies.wait.add(request, waited)
            self._prefilling, self._unread = queue.popleft(), context
            self.kv_tokens += context
            return True
        return False

    def _prefill(self) -> None:
        """Runs one iteration that reads prompts as well as decoding."""
        hardware, sequences = self._hardware, len(self._decoding)
        budget, read = hardware.max_batch_tokens - sequences, 0
        complete: list[Request] = []
        while (request := self._prefilling) is not None:
            chunk = min(self._unread, budget - read)
            read += chunk
            self._unread -= chunk
            if self._unread:
                break
            complete.append(request)
            self._prefilling = None
            if self.queue and read < budget:
                self._admit(sequences + len(complete))
        self._run(1, hardware.iteration_s(sequences, self.kv_tokens, read))
        for request in complete:
            self._start_decoding(request)

    def _decode(self, until: float) -> None:
        """Runs iterations that only decode, until that time, the end of a request or a full cache."""
        hardware, sequences = self._hardware, len(self._decoding)
        # The cache grows with each iteration, so n of them take n * linear + n * n * growth seconds.
        growth = hardware.kv_token_ms * sequences / 2000
        linear = hardware.iteration_s(sequences, self.kv_tokens, 0) - growth
        span = until - self.clock
        count = min(
            ceil(2 * span / (linear + sqrt(linear * linear + 4 * growth * span))),
            self._decoding[0][0] - self._iterations,
            (hardware.kv_tokens - self.kv_tokens) // sequences + 1,
        )
        self._run(count, count * (linear + count * growth))

    def _run(self, iterations: int, seconds: float) -> None:
        sequences = len(self._decoding)
        self.clock += seconds
        self._iterations += iterations
        self.kv_tokens += iterations * sequences
        self.output_tokens += iterations * sequences
        self.itl_seconds += seconds * sequences

    def _start_decoding(self, request: Request) -> None:
        """The iteration that ends a prompt also yields a token."""
        self.kv_tokens += 1
        self.output_tokens += 1
        heappush(self._decoding, (self._iterations + request.output - request.generated - 1, request.index, request))
        if not request.generated:
            request.first_token_at = self.clock
            ttft = self.clock - request.arrived
            self._latencies.ttft.add(request, ttft)
            self.started += 1
            self.prompt_tokens += request.prompt
            self.ttft_seconds += ttft
            self.late += ttft > self._latencies.max_ttft

    def _finish(self, request: Request) -> None:
        tpot = (self.clock - request.first_token_at) / (request.output - 1 or 1)
        self._latencies.tpot.add(request, tpot)
        self.kv_tokens -= request.prompt + request.output
        self.finished += 1
        self.slow += tpot > self._latencies.max_tpot

    def _preempt(self) -> None:
        if (request := self._prefilling) is not None:
            self._prefilling, self._unread = None, 0
        else:
            newest = max(self._decoding, key=lambda entry: entry[1])
            self._decoding.remove(newest)
            heapify(self._decoding)
            last_iteration, _, request = newest
            request.generated = request.output - (last_iteration - self._iterations)
        self.kv_tokens -= request.prompt + request.generated
        self.queue.appendleft(request)
