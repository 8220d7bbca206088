"""Runs tasks in forked processes, so that a crash or a hang costs one step of one task, and has a name."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

SECONDS_FOR_A_STEP = 60  # of processor time, so that a loaded machine does not look like a hang
FORK = multiprocessing.get_context("fork")


class Steps:
    """Through this a task says what it is about to do, and learns whether that has killed a worker before."""

    def __init__(self) -> None:
        self.current = FORK.RawArray("c", 256)
        self.deaths: dict[str, str] = {}

    def begin(self, name: str) -> str | None:
        """None, or how the step ended when it was last tried, in which case it must be left out."""
        self.current.value = name.encode()
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_STEP)
        return self.deaths.get(name)


Task = Callable[[int, Steps], Any]


class Worker:
    def __init__(self, task: Task) -> None:
        self.steps = Steps()
        self.connection, theirs = FORK.Pipe()
        self.process = FORK.Process(target=self._serve, args=(task, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.index = -1

    def _serve(self, task: Task, connection: Connection) -> None:
        self.connection.close()
        while True:
            index, self.steps.deaths = connection.recv()
            self.steps.begin("")
            result = task(index, self.steps)
            connection.send(result)

    def give(self, index: int, deaths: dict[str, str]) -> None:
        self.index, self.steps.deaths = index, deaths
        self.connection.send((index, deaths))

    def deaths(self) -> dict[str, str]:
        """After the process has died: the fatal steps of its task, with the latest."""
        self.process.join()
        step, code = self.steps.current.value.decode(), self.process.exitcode or 0
        if code >= 0 or not step or step in self.steps.deaths:
            raise RuntimeError(f"the harness itself failed in task {self.index}, with status {code}")
        return self.steps.deaths | {
            step: "no answer" if -code == signal.SIGPROF else signal.Signals(-code).name
        }


def run_tasks(task: Task, count: int, jobs: int) -> Iterator[Any]:
    """The results of tasks 0 to count - 1, as they come. A task whose worker dies starts again."""
    waiting = deque(range(count))
    busy: dict[Any, Worker] = {}

    def employ(worker: Worker, index: int, deaths: dict[str, str]) -> None:
        worker.give(index, deaths)
        busy[worker.connection] = worker

    for _ in range(min(jobs, count)):
        employ(Worker(task), waiting.popleft(), {})
    while busy:
        for connection in wait(list(busy)):
            worker = busy.pop(connection)
            try:
                result = worker.connection.recv()
            except EOFError:
                employ(Worker(task), worker.index, worker.deaths())
                continue
            if waiting:
                employ(worker, waiting.popleft(), {})
            else:
                worker.process.terminate()
                worker.process.join()
            yield result
