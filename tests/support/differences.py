"""How two documents differ."""


def differences(then, now, path=""):
    """Where `now` lacks or contradicts what was there `then`. It may have gained fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, item in then.items():
            yield from differences(item, now[key], f"{path}/{key}") if key in now else [f"{path}/{key} is gone"]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif then != now:
        yield f"{path} was {then!r:.80}, and is {now!r:.80}"
