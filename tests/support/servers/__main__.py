"""`make servers`: Kafka and Redis in the foreground, until Ctrl-C or SIGTERM."""

import os
import signal
import sys
import time

from support.servers import Kafka, Redis, Unavailable
from support.servers.process import is_free


def port_from(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not (text.isdecimal() and 0 < int(text) < 65_536):
        sys.exit(f"{variable} must be a port number, not {text!r}")
    if not is_free(int(text)):
        sys.exit(f"Port {text} is not free: set {variable} to another")
    return int(text)


def serve(kafka_port: int, redis_port: int) -> None:
    print("Starting Kafka and Redis (the first run downloads them)", flush=True)
    with Redis(redis_port) as redis, Kafka(kafka_port, fast_start=False) as kafka:
        print(f"export SETPOINT_KAFKA={kafka.address} SETPOINT_REDIS={redis.url}")
        print("Ready. Ctrl-C stops both and deletes their data.", flush=True)
        while True:
            for process in kafka.processes + redis.processes:
                process.check()
            time.sleep(0.5)


def interrupt(*_: object) -> None:
    # A signal to the whole group comes twice, since make passes it on; the second must not cut the clean-up short.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.exit(0)


STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

if __name__ == "__main__":
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, interrupt)
    try:
        serve(port_from("KAFKA_PORT", 9092), port_from("REDIS_PORT", 6379))
    except (Unavailable, ChildProcessError, TimeoutError) as error:
        sys.exit(str(error))
