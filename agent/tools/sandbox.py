"""Running a shell command, inside bubblewrap where that works."""

import asyncio
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MAX_OUTPUT_BYTES = 2_000_000

_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_FROM_ETC = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "ssl/certs",
    "pki/tls/certs",
    "pki/ca-trust",
)
_FOR_NETWORK = ("resolv.conf", "hosts", "nsswitch.conf")
_PATH = "/usr/local/bin:/usr/bin:/bin"
_WORKSPACE_MOUNT = "/workspace"
_SCRATCH_BYTES = 500_000_000


@dataclass(frozen=True)
class Sandbox:
    """A bubblewrap sandbox: the system is read-only, and only the workspace keeps changes."""

    program: str
    home: Path  # Ours, which stays hidden even if it lies in a readable folder.
    network: bool = False
    readable: Sequence[str] = ()

    def command_prefix(self, workspace: Path) -> list[str]:
        """The program and arguments to put before a command, so that it runs in the sandbox."""
        from_etc = [*_FROM_ETC, *(_FOR_NETWORK if self.network else ())]
        shown = [*_SYSTEM_FOLDERS, *(f"/etc/{name}" for name in from_etc), *self.readable]
        home = self.home.resolve()
        hidden = []
        for each in shown:
            real = Path(each).resolve()
            if home.is_relative_to(real):
                hidden.append(Path(each, home.relative_to(real)))
        return [
            self.program,
            *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *(["--share-net"] if self.network else []),
            *("--proc", "/proc", "--dev", "/dev", "--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp"),
            *(part for each in shown for part in ("--ro-bind-try", each, each)),
            *(part for each in hidden for part in ("--tmpfs", str(each))),
            *(
                "--bind",
                str(workspace),
                _WORKSPACE_MOUNT,
                "--chdir",
                _WORKSPACE_MOUNT,
                "--setenv",
                "HOME",
                _WORKSPACE_MOUNT,
            ),
            *("--remount-ro", "/", "--"),
        ]


async def working_sandbox(
    home: Path, network: bool = False, readable: Sequence[str] = ()
) -> Sandbox | None:
    """Return a sandbox in which a trial command has run, or None.

    Being installed is not enough: many containers forbid the namespaces that bubblewrap needs.
    """
    if not (program := shutil.which("bwrap")):
        return None
    sandbox = Sandbox(program, home, network, readable)
    trial = await run("true", home, sandbox, seconds=10)
    return sandbox if trial.ending == "exit 0" else None


@dataclass(frozen=True)
class CommandResult:
    """What a command printed, and how it ended: `exit 0`, say, or why it was stopped."""

    output: str
    ending: str


async def run(
    command: str, workspace: Path, sandbox: Sandbox | None, seconds: float
) -> CommandResult:
    """Run a shell command, with limits on its time and output. Whatever it started ends with it."""
    await asyncio.to_thread(workspace.mkdir, parents=True, exist_ok=True)
    process = await asyncio.create_subprocess_exec(
        *(sandbox.command_prefix(workspace) if sandbox else []),
        *(shutil.which("bash", path=_PATH) or "/bin/sh", "-c", command),
        cwd=workspace,
        env={"PATH": _PATH, "HOME": str(workspace), "LANG": "C.UTF-8", "TERM": "dumb"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    output = bytearray()
    try:
        async with asyncio.timeout(seconds):
            while process.stdout and len(output) <= _MAX_OUTPUT_BYTES:
                chunk = await process.stdout.read(2**16)
                if not chunk:
                    break
                output += chunk
            flood = len(output) > _MAX_OUTPUT_BYTES
            ending = "stopped for too much output" if flood else f"exit {await process.wait()}"
    except TimeoutError:
        ending = f"stopped after {seconds:g} s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(TimeoutError):
        await asyncio.wait_for(process.communicate(), 1)
    return CommandResult(output.decode(errors="replace").replace("\0", ""), ending)
