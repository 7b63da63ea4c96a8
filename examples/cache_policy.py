"""A custom policy that scales on the use of the KV cache.

Run it with: PYTHONPATH=examples setpoint serve --policy cache=cache_policy:by_cache_use
"""

from setpoint import Context


def by_cache_use(ctx: Context) -> tuple[float, dict[str, float]]:
    """Enough replicas for a peak that fades, so that a lull between long prompts gives no GPU back."""
    if "kv_cache" not in ctx.measured:
        return ctx.target, ctx.state
    peak = max(ctx.gauges["kv_cache"], ctx.state.get("peak", 0.0) * ctx.params["fade"])
    return peak / ctx.params["use"], {"peak": peak}
