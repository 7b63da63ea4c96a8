"""How fast one LLM replica is: a model on some GPUs, as a linear fit of its iteration time."""

from typing import Annotated, TypeVar

from msgspec import Meta, Struct, to_builtins

from setpoint.backtest.traces.trace import Floats
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert, suggest
from setpoint_schemas.errors import shown

_Tokens = TypeVar("_Tokens", float, Floats)
_Milliseconds = Annotated[float, Meta(ge=0, le=60_000)]
_Size = Annotated[int, Meta(ge=1, le=10**9)]


class Hardware(Struct, frozen=True):
    """An iteration takes `base_ms`, and more for each sequence decoded, token in the KV cache and prompt token read."""

    name: str
    base_ms: Annotated[float, Meta(ge=0.01, le=60_000)]
    sequence_ms: _Milliseconds
    kv_token_ms: _Milliseconds
    prompt_token_ms: _Milliseconds
    kv_tokens: _Size
    max_sequences: _Size = 256
    max_batch_tokens: _Size = 2048

    def iteration_s(self, sequences: float, kv_tokens: _Tokens, prompt_tokens: _Tokens | float) -> _Tokens:
        variable_ms = self.sequence_ms * sequences + self.kv_token_ms * kv_tokens + self.prompt_token_ms * prompt_tokens
        return (self.base_ms + variable_ms) / 1000

    def full_load(self, prompt: float, output: float, max_ttft: float | None, max_tpot: float | None) -> "FullLoad":
        """The largest steady batch of requests with these lengths whose mean latencies keep the limits."""
        context, prompt_share = prompt + output / 2, prompt / output
        base_s = self.base_ms / 1000
        per_sequence_s = max(self.iteration_s(1, context, prompt_share) - base_s, 1e-9)
        batches = [self.max_sequences, self.kv_tokens / context, self.max_batch_tokens / (1 + prompt_share)]
        if max_tpot is not None:
            batches.append((max_tpot - base_s) / per_sequence_s)
        if max_ttft is not None:
            own_prefill_s = self.prompt_token_ms / 1000 * prompt
            batches.append(
                ((max_ttft - own_prefill_s) / (1 + prompt // self.max_batch_tokens) - base_s) / per_sequence_s
            )
        batch = max(1.0, min(batches))
        return FullLoad(batch, batch / output / (base_s + batch * per_sequence_s))


class FullLoad(Struct, frozen=True):
    batch: float
    rps: float


# The sources of these figures, and how well each fits, are in docs/backtest.md.
HARDWARE = {
    each.name: each
    for each in (
        Hardware("llama2-70b-4xh100", 28.8, 0.26, 1.0e-4, 0.103, 500_000),
        Hardware("llama2-70b-4xa100", 43.3, 0.18, 3.7e-4, 0.257, 500_000),
        Hardware("llama3-8b-h200", 4.39, 0.0385, 2.93e-5, 0.019, 945_029),
        Hardware("llama3-8b-h100", 6.70, 0.0208, 4.91e-5, 0.0208, 467_000),
        Hardware("llama3-8b-a100", 16.4, 0.018, 0, 0.048, 467_000),
        Hardware("qwen3-14b-h100", 13.6, 0.027, 0, 0.039, 282_000),
    )
}
DEFAULT_HARDWARE = HARDWARE["llama2-70b-4xh100"]


def parse_hardware(written: str) -> Hardware:
    """Reads a name, or figures such as `base_ms=7,kv_tokens=400000`, or a name and the figures that differ."""
    parts = [part.strip() for part in written.lower().split(",")]
    fields = {"name": "your own figures"}
    if "=" not in parts[0]:
        if (name := parts.pop(0)) not in HARDWARE:
            raise Refused(f"--hardware: there is none named {shown(name)}; {suggest(name, HARDWARE)}")
        fields = to_builtins(HARDWARE[name]) | {"name": f"{name}, adjusted" if parts else name}
    figures = {}
    for part in parts:
        field, _, value = part.partition("=")
        try:
            number = float(value)
        except ValueError:
            raise Refused(f"--hardware: expected a figure such as base_ms=6.7, got {shown(part)}") from None
        figures[field.strip()] = int(number) if number.is_integer() else number
    try:
        hardware = convert(fields | figures, Hardware)
    except Refused as error:
        raise Refused(f"--hardware: {error}") from None
    if hardware.max_sequences > hardware.max_batch_tokens:
        raise Refused("--hardware: max_sequences is above max_batch_tokens, and each sequence needs a token")
    return hardware
