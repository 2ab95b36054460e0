"""Runs each repository's jobs in a process that has the environment of that repository's hooks.

A model's endpoint, key, proxy and tracing all come from variables, which a client sets for each
repository. The helper serves every repository, so it never calls a model itself.
"""

import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime

from afterword import AfterwordWarning, Memory
from afterword.base import paths
from afterword.base.paths import Labels
from afterword.coding import sessions

_PAUSE_AFTER_FAILURE_SECONDS = 60


@dataclass(slots=True)
class _Learner:
    arguments: list[str]
    environment: dict[str, str]
    process: subprocess.Popen[bytes] | None = None
    resume_at: float = 0


class Learners:
    """The repositories that this helper has heard from. The jobs of any other one wait."""

    def __init__(self) -> None:
        self._projects: dict[Labels, _Learner] = {}

    def note(self, project: Labels, options: dict[str, str], environment: dict[str, str]) -> None:
        """Keep the environment of a repository's latest hook. It is never written to disk."""
        arguments = [options["--db"], options["--model"], paths.to_path(project)]
        learner = self._projects.setdefault(project, _Learner(arguments, environment))
        learner.environment = environment

    def start_due(self, memory: Memory) -> None:
        """Start a process for each repository that has a job due, and no process yet."""
        for project, learner in list(self._projects.items()):
            if learner.process and learner.process.poll() is None:
                continue
            ended, learner.process = learner.process, None
            if ended and ended.returncode:
                learner.resume_at = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
                problem = (
                    f"Learning failed in {paths.to_path(project)}. `afterword jobs` shows why."
                )
                sessions.add_problems(project[-1], [problem])
            if time.monotonic() < learner.resume_at:
                continue
            jobs, now = memory.scope(*project).jobs(), datetime.now(UTC)
            if any(one.status == "pending" and one.run_at <= now for one in jobs):
                learner.process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, *learner.arguments],
                    env=learner.environment,
                    stdin=subprocess.DEVNULL,
                )


def open_memory(database: str, model: str | None) -> Memory:
    """Open the database as the hooks use it. It queues jobs for `model`, and runs none unasked."""
    return Memory(database, model=model, summary_model=False, mask_secrets=True, worker=False)


def _learn(database: str, model: str, project: str) -> bool:
    """Try one repository's jobs, and return whether none is left that is due or has an error."""
    with open_memory(database, model) as memory, warnings.catch_warnings():
        # A provider's error can quote the chat, so it stays with its job and out of the log.
        warnings.simplefilter("ignore", AfterwordWarning)
        scope, started = memory.scope(*paths.from_path(project)), datetime.now(UTC)
        memory.work(scope=scope)
        waiting = (one for one in scope.jobs() if one.status == "pending")
        return not any(one.error or one.run_at < started for one in waiting)


if __name__ == "__main__":
    sys.exit(0 if _learn(*sys.argv[1:]) else 1)
