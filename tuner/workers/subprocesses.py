"""A subprocess with a message connection and captured output, which exits with its parent."""

import ctypes
import multiprocessing.resource_tracker
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import loky.backend.resource_tracker
import psutil
from loky.backend.process import LokyProcess

PR_SET_PDEATHSIG = 1
MAX_OUTPUT_BYTES = 8192
KILL_TIMEOUT_SECONDS = 2

_start_lock = threading.Lock()


class Connection:
    """One end of a socket pair, so no port is opened. Any thread may send; one thread receives."""

    def __init__(self, endpoint: socket.socket) -> None:
        endpoint.setblocking(True)
        self._socket, self._send_lock = endpoint, threading.Lock()
        self._reader, self._writer = endpoint.makefile("rb"), endpoint.makefile("wb")

    def send(self, message: object) -> None:
        """Send `message`, or discard it if the peer has disconnected, which `receive` reports."""
        with self._send_lock, suppress(OSError, ValueError):
            pickle.dump(message, self._writer, pickle.HIGHEST_PROTOCOL)
            self._writer.flush()

    def receive(self) -> Any:
        """Return the next message, or None if the peer has disconnected."""
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
            return pickle.load(self._reader)
        return None

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for resource in (self._writer, self._reader, self._socket):
            with suppress(OSError):
                resource.close()


type EntryPoint = Callable[[Connection], None]


class Subprocess:
    """Runs `entry_point(connection)` in a new interpreter, which starts in the background."""

    def __init__(self, entry_point: EntryPoint, environment: dict[str, str]) -> None:
        parent_socket, child_socket = socket.socketpair()
        self.connection = Connection(parent_socket)
        self.process: psutil.Process | None = None
        self.exit_reason = "was stopped"
        self.kill_requested, self._exited = threading.Event(), threading.Event()
        self._output = b""
        arguments = entry_point, environment, child_socket
        threading.Thread(target=self._run_process, args=arguments, daemon=True).start()

    @property
    def last_output(self) -> str:
        return self._output.decode(errors="replace")

    def kill(self) -> None:
        """Kill the process and its descendants, and wait until it has released its memory."""
        self.kill_requested.set()
        self._exited.wait(KILL_TIMEOUT_SECONDS)

    def _run_process(
        self, entry_point: EntryPoint, environment: dict[str, str], child_socket: socket.socket
    ) -> None:
        """Start the process, and block until it is killed.

        PR_SET_PDEATHSIG fires when the thread that started the process exits, so this thread must
        outlive the process.
        """
        try:
            output_socket, child_output_socket = socket.socketpair()
            reader = threading.Thread(target=self._read_output, args=(output_socket,), daemon=True)
            reader.start()
            with child_socket, child_output_socket:
                arguments = entry_point, child_socket, child_output_socket, os.getpid()
                loky_process = _start_process(arguments, environment)
            with suppress(psutil.NoSuchProcess):
                self.process = psutil.Process(loky_process.pid)
                self.kill_requested.wait()
                for process in [self.process, *self.process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            loky_process.join()
            reader.join(timeout=0.2)
            self.exit_reason = _format_exit_code(loky_process.exitcode)
        except OSError as error:
            self.exit_reason = f"could not be started ({error})"
        finally:
            self._exited.set()
            self.connection.close()

    def _read_output(self, output_socket: socket.socket) -> None:
        with output_socket:
            while chunk := output_socket.recv(MAX_OUTPUT_BYTES):
                self._output = (self._output + chunk)[-MAX_OUTPUT_BYTES:]


def _start_process(arguments: tuple[object, ...], environment: dict[str, str]) -> Any:
    environment = environment | {
        "PYTHONSAFEPATH": "1",  # a random.py in the working directory must not shadow Python's
        "PYTHONFAULTHANDLER": "1",
    }
    process = LokyProcess(target=_run_entry_point, args=arguments, env=environment, daemon=True)
    with _start_lock:
        if os.name == "posix":
            # The child inherits this thread's signal mask, so SIGINT is blocked from its start.
            # Starting either resource tracker unblocks SIGINT, so they are started first.
            multiprocessing.resource_tracker.ensure_running()
            loky.backend.resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        process.start()
    return process


def _run_entry_point(
    entry_point: EntryPoint, endpoint: socket.socket, output_socket: socket.socket, parent_pid: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver handles Ctrl-C
    os.dup2(output_socket.fileno(), 1)
    os.dup2(output_socket.fileno(), 2)
    _exit_with_parent(parent_pid)
    # A descendant that inherited the socket would keep it open after this process has exited.
    endpoint.set_inheritable(False)
    entry_point(Connection(endpoint))


def _exit_with_parent(parent_pid: int) -> None:
    def wait_for_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent_pid).wait()
        os._exit(1)

    if sys.platform == "linux":  # this also kills a process that is stopped, or blocked in C code
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent_pid:
            os._exit(1)
    else:
        threading.Thread(target=wait_for_parent, daemon=True).start()


def _format_exit_code(exit_code: int | None) -> str:
    if exit_code is None or exit_code >= 0:
        return f"exited with status {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed, possibly by the out-of-memory killer"
    return f"was terminated by a signal ({signal.strsignal(-exit_code)})"
