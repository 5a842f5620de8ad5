"""A scratch PostgreSQL server. To run a command with its URL in FORETUNE_TEST_POSTGRESQL:

python -m benchmarks.services.postgresql COMMAND...
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import harness

VARIABLE = "FORETUNE_TEST_POSTGRESQL"


def programs() -> Path | None:
    """The folder of the server's programs. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).parent if found else None


class Server:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._user = "nobody" if os.getuid() == 0 else None  # PostgreSQL does not run as root
        self.password = secrets.token_hex(8)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(self.password)
        if self._user:
            for path in (folder, folder / "password"):
                shutil.chown(path, self._user)
        login = "--username=tester", "--pwfile=password", "--auth=scram-sha-256"
        self._run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")

    def _run(self, program: str, *arguments: str, check: bool = True) -> None:
        command = [programs() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        if check and done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self._run("pg_ctl", "start", "-l", "log", "-o", options)

    def stop(self, mode: str = "immediate") -> None:
        """An immediate stop is a crash: what the server has not written is lost."""
        self._run("pg_ctl", "stop", "-m", mode, check=False)


@contextmanager
def serving() -> Iterator[Server]:
    if programs() is None:
        raise SystemExit("PostgreSQL's server is not installed; on Debian, install the package postgresql")
    with tempfile.TemporaryDirectory(prefix="postgresql-", dir="/tmp") as folder:  # any user can get there
        server = Server(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


def main() -> None:
    command = harness.wrapped_command(__doc__)
    with serving() as running:
        sys.exit(subprocess.call(command, env=os.environ | {VARIABLE: running.url}))


if __name__ == "__main__":
    main()
