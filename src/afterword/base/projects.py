"""Names the project that a folder belongs to, in the same way in each worktree of a repository."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

from afterword.errors import InvalidInputError, warn

_WAIT_SECONDS = 5
_LONGEST_NAME = 60


def label_of(folder: str | os.PathLike[str]) -> str:
    """Return the project's label, such as `kiln-1a2b3c4d`.

    It is made from where the repository is, or outside one from the folder itself. The repository's
    setting `afterword.project` takes its place, so that it can survive a move or span clones.
    """
    home = Path(folder).expanduser().resolve()
    # The folder of a conversation that is imported later may be gone, as a worktree often is.
    nearest = next((one for one in (home, *home.parents) if one.is_dir()), None)
    if nearest and (common := _git(nearest, "rev-parse", "--git-common-dir")):
        if chosen := _git(nearest, "config", "--local", "--get", "afterword.project"):
            return chosen
        home = (nearest / common).resolve()
        home = home.parent if home.name in (".git", ".bare") else home
    digest = hashlib.sha256(os.fsencode(home)).hexdigest()[:8]
    return f"{home.name.removesuffix('.git')[:_LONGEST_NAME]}-{digest}"


def label_of_earlier(folder: str, branch: str | None) -> str:
    """Return the label for a past conversation, whose worktree may have been removed since."""
    home = Path(folder).expanduser()
    nearest = next(one for one in (home, *home.absolute().parents) if one.is_dir())
    if nearest == home or _git(nearest, "rev-parse", "--git-dir"):
        return label_of(home)
    # The branch outlives its worktree, in a repository that has another one checked out.
    owners = [
        one.parent
        for one in (home.parent.glob("*/.git/") if branch else ())
        if _git(one.parent, "rev-parse", "--verify", f"refs/heads/{branch}")
        and _git(one.parent, "branch", "--show-current") != branch
        and home.name.startswith(one.parent.name)
    ]
    label = label_of(owners[0] if len(owners) == 1 else home)
    if len(owners) != 1:
        warn(
            f"The folder {folder} is gone, so its conversations go to the project {label}. To give "
            "them to a repository, import them with that one's --scope and without --by-project."
        )
    return label


def is_label(label: str) -> bool:
    """Whether a label has the form of those that are made from a repository's path."""
    return bool(re.fullmatch(r".*-[0-9a-f]{8}", label, re.S))


def off_mark(conversation: str) -> Path:
    """Name the file that says that a coding agent's conversation was held with the hooks off."""
    from platformdirs import user_state_path

    name = hashlib.sha256(ascii(conversation).encode()).hexdigest()[:24]
    return user_state_path("afterword", appauthor=False) / "off" / name


def _git(folder: Path, *arguments: str) -> str | None:
    """Return what git prints, or None if it has no answer here or is not installed."""
    # A variable such as GIT_DIR would name one repository for every folder.
    environment = {name: one for name, one in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_WAIT_SECONDS,
        )
    except FileNotFoundError:
        return None
    except subprocess.TimeoutExpired:
        raise InvalidInputError(f"git did not say which repository {folder} is in.") from None
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\r\n")
