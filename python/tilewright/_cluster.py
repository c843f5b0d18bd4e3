"""A worker that hands each trial to a node of a Ray cluster: `python -m` it with ADDRESS RUNNER.

Ray sends this module's code to the nodes, so they need only what RUNNER starts.
"""

import contextlib
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from typing import IO, Any

MARKER = b"tilewright-worker 1 "
SECONDS_OF_GRACE = 10

Message = tuple[str, int, list[bytes]]


def read_message(stream: IO[bytes]) -> Message | None:
    """Skips whatever lies between messages, and gives None at the end."""
    for line in stream:
        if MARKER in line:
            kind, number, *sizes = line.partition(MARKER)[2].decode().split()
            parts = [stream.read(int(size)) for size in sizes]
            whole = [len(part) for part in parts] == [int(size) for size in sizes]
            return (kind, int(number), parts) if whole else None
    return None


def write_message(stream: IO[bytes], message: Message) -> None:
    kind, number, parts = message
    words = [kind, number, *map(len, parts)]
    stream.write(b"".join([MARKER, " ".join(map(str, words)).encode(), b"\n", *parts]))
    stream.flush()


def failure(request: Message, status: str, text: str) -> Message:
    return "result", request[1], [json.dumps({"status": status, "message": text}).encode()]


class Device:
    """An actor, so it measures one thing at a time, however many tuners share it."""

    def __init__(self) -> None:
        self.workers: dict[str, subprocess.Popen[bytes]] = {}

    def measure(self, runner: str, request: Message) -> Message:
        is_new = runner not in self.workers
        if is_new:
            self.workers[runner] = subprocess.Popen(
                runner,
                shell=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        worker = self.workers[runner]
        assert worker.stdin and worker.stdout
        patience = json.loads(request[2][0])["timeout"] + SECONDS_OF_GRACE
        watchdog = threading.Timer(patience, self._kill, [worker])
        watchdog.start()
        answer = None
        if is_new and not read_message(worker.stdout):
            answer = "error", request[1], [f"`{runner}` ended without an answer".encode()]
        else:
            with contextlib.suppress(OSError):
                write_message(worker.stdin, request)
                answer = read_message(worker.stdout)
        watchdog.cancel()
        if answer and answer[0] == "result":
            return answer
        self._kill(self.workers.pop(runner))
        worker.wait()
        if answer and answer[0] == "timeout":
            return failure(request, "timeout", "it did not end in time")
        return answer or failure(request, "crashed", "the worker has gone")

    @staticmethod
    def _kill(worker: "subprocess.Popen[bytes]") -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)


class Fleet:
    """A thread for each node takes the next request whenever its node is free."""

    def __init__(self, ray: Any, runner: str, answers: IO[bytes]) -> None:
        self.ray, self.runner, self.answers = ray, runner, answers
        self.requests: queue.Queue[Message] = queue.Queue()
        self.lock = threading.Lock()

    def nodes(self) -> list[str]:
        """A head node that is to do no work declares no CPU."""
        return [n["NodeID"] for n in self.ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]

    def answer(self, message: Message) -> None:
        with self.lock:
            write_message(self.answers, message)

    def device(self, node: str) -> Any:
        strategy = self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, False)
        return (
            self.ray.remote(Device)
            .options(name=node, get_if_exists=True, num_cpus=0, scheduling_strategy=strategy)
            .remote()
        )

    def serve(self, node: str) -> None:
        device = None
        while True:
            request = self.requests.get()
            try:
                device = device or self.device(node)
                self.answer(self.ray.get(device.measure.remote(self.runner, request)))
            except (self.ray.exceptions.RayError, ValueError):
                device = None
                alive = self.nodes()
                if not alive:
                    self.answer(("error", request[1], [b"the cluster has no node left"]))
                self.answer(failure(request, "crashed", "its node or its actor has gone"))
                if node not in alive:
                    return


def main(address: str, runner: str) -> None:
    # Whatever Ray prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        import ray

        ray.init(address, namespace="tilewright", logging_level=logging.ERROR, log_to_driver=False)
        fleet = Fleet(ray, runner, answers)
        nodes = fleet.nodes()
        if not nodes:
            raise ConnectionError("it has no node with a CPU")
    except Exception as error:
        remedy = "; pip install 'tilewright[cluster]'" if isinstance(error, ImportError) else ""
        text = f"cannot use the Ray cluster at {address}: {error}{remedy}"
        write_message(answers, ("error", 0, [text.encode(errors="replace")]))
        return
    fleet.answer(("hello", len(nodes), []))
    for node in nodes:
        threading.Thread(target=fleet.serve, args=[node], daemon=True).start()
    while request := read_message(sys.stdin.buffer):
        fleet.requests.put(request)


if __name__ == "__main__":
    main(*sys.argv[1:])
