"""Every policy, set so that one replica takes a traffic of 10. Each grows at once, and shrinks after `down_s`."""


def by_load(ctx):
    return (ctx.ongoing + ctx.queued) / 10, None


CUSTOM = {"by_load": by_load}


def policies(down_s=60):
    eager = {"policies": [{"type": "Pods", "value": 1000, "periodSeconds": 15}]}
    return {
        "predictive": {"capacity_rps": 10, "startup": 10},
        "ray": {
            "type": "ray",
            "target_ongoing_requests": 10,
            "upscale_delay_s": 0,
            "downscale_delay_s": down_s,
            "look_back_period_s": 0,
        },
        "skypilot": {
            "type": "skypilot",
            "target_qps_per_replica": 10,
            "upscale_delay_seconds": 0,
            "downscale_delay_seconds": down_s,
        },
        "hpa": {
            "type": "hpa",
            "metrics": [{"name": "load", "target": 10}],
            "behavior": {"scaleUp": eager, "scaleDown": {"stabilizationWindowSeconds": down_s}},
        },
        "kpa": {"type": "kpa", "target": 10, "target_utilization_percentage": 100, "scale_down_delay": down_s},
        "custom": {"type": "custom", "name": "by_load", "upscale_delay": 0, "downscale_delay": down_s},
    }
