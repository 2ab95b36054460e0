"""Carries a hook's request to the helper process, over a socket that only its owner can reach."""

import json
import os
import socket
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from afterword import __version__
from afterword.errors import UnavailableError

# A socket's whole path may have about a hundred bytes.
_LONGEST_BASE = 56
HAS_HELPER = sys.platform != "win32"


def private_folder() -> Path:
    """Return this user's folder for sockets, and refuse one that anybody else could enter."""
    bases = (os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("TMPDIR"))
    usable = (one for one in bases if one and len(os.fsencode(one)) <= _LONGEST_BASE)
    base = next((one for one in usable if os.access(one, os.W_OK)), "/tmp")
    folder = Path(base).absolute() / f"afterword-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise UnavailableError(f"{folder} must be a folder that only you can enter. Remove it.")
    return folder


def _address(options: dict[str, str]) -> Path:
    """Name a socket for this database and this installation, so that an upgrade gets a new one."""
    code = [sys.executable, __file__, __version__, Path(__file__).stat().st_mtime_ns]
    identity = ascii([options["--db"], options.get("--model"), code]).encode()
    return private_folder() / f"{zlib.crc32(identity):08x}{zlib.adler32(identity):08x}.sock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep the starting and the ending of helpers from overlapping."""
    import fcntl

    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def receive(connection: socket.socket) -> bytes:
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def ask(request: dict[str, Any], patience: float) -> dict[str, Any]:
    """Send a request to the helper, which is started if none is running, and return its reply."""
    address = _address(request["options"])
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(patience)
            with locked(address.parent):
                if connection.connect_ex(str(address)):
                    _start(address, request["options"])
                    connection.connect(str(address))
            connection.sendall(json.dumps(request).encode())
            connection.shutdown(socket.SHUT_WR)
            reply = receive(connection)
    except TimeoutError:
        raise UnavailableError(
            f"The memory did not answer in {patience} seconds, so this turn goes on without it."
        ) from None
    except ConnectionError:
        reply = b""
    if not reply:
        raise UnavailableError(
            f"The helper process ended early. See {address.with_suffix('.log')}."
        )
    return dict(json.loads(reply))


def _start(address: Path, options: dict[str, str]) -> None:
    """Start a helper on a socket that listens already, so that nobody has to wait for it to."""
    import subprocess

    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, address.with_suffix(".log").open("w") as log:
        listener.bind(str(address))
        address.chmod(0o600)
        listener.listen(128)
        arguments = [str(listener.fileno()), options.get("--idle", "")]
        # With -P, no file in the user's repository can be imported in place of a module.
        subprocess.Popen(
            [sys.executable, "-P", "-m", "afterword.coding.helper", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            cwd="/",
            start_new_session=True,
        )


def stop_helpers() -> None:
    """Have this user's helpers end. Each does when it finds that its socket is gone."""
    for address in private_folder().glob("*.sock") if HAS_HELPER else ():
        address.unlink(missing_ok=True)
