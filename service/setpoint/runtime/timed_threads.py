"""Runs calls that may hang. A call's thread is abandoned if the call hangs, and reused otherwise."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Overdue(BaseException):
    """Raised inside a call that has timed out. As a `BaseException`, it passes a policy's `except Exception`."""


class TimedThreads:
    def __init__(self) -> None:
        self._idle: list[_Thread] = []
        self._overdue: dict[Hashable, _Thread] = {}
        weakref.finalize(self, _stop_all, self._idle)

    def is_stuck(self, caller: Hashable) -> bool:
        """Whether a call that ran out of time is still going on."""
        if caller in self._overdue and not self._overdue[caller].is_alive():
            self._overdue.pop(caller, None)
        return caller in self._overdue

    def run(self, caller: Hashable, work: Callable[[], T], timeout_s: float) -> T:
        """Runs `work` in a thread, or raises `TimeoutError`. `work` must catch its own errors."""
        try:
            thread = self._idle.pop()
        except IndexError:
            thread = _Thread()
            thread.start()
        thread.work.put(work)
        try:
            result: T = thread.results.get(timeout=timeout_s)
        except Empty:
            thread.interrupt()
            self._overdue[caller] = thread
            raise TimeoutError from None
        self._idle.append(thread)
        return result


class _Thread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="setpoint-policy", daemon=True)
        self.work: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self.results: SimpleQueue[Any] = SimpleQueue()

    def run(self) -> None:
        with suppress(Overdue):
            while work := self.work.get():
                self.results.put(work())

    def interrupt(self) -> None:
        """Raises `Overdue` in the thread. That ends a loop in Python code, which would otherwise hold the GIL."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(Overdue))
        self.work.put(None)


def _stop_all(threads: list[_Thread]) -> None:
    for thread in threads:
        thread.work.put(None)
