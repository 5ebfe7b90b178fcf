"""The commands that a page of the manual tells its reader to type."""

import re

from tests.support.mounts import CHECKOUT


def _steps_of(page):
    """Each command, with the lines that the page shows below it.

    A `sh` block has a command on each line, and a `console` block has them after "$ ". A Python
    block whose first line is a comment with a file's name becomes the command that writes it.
    """
    for language, block in re.findall(
        r"^```(\w+)\n(.*?)^```", (CHECKOUT / page).read_text(), re.M | re.S
    ):
        if language == "sh":
            yield from ((line, []) for line in block.splitlines())
        elif language == "console":
            for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
                command, *shown = step.splitlines()
                yield command, shown
        elif named := re.match(r"# (\w+\.py)\n", block):
            yield f"cat > {named[1]} <<'END'\n{block}END", []


def follow(page, shell):
    """`shell` runs a script, and returns the finished process. In what is shown, ... is any text.

    A command must succeed, unless the page shows it being killed. Those of pip are left out:
    `shell` has tierfs already.
    """
    for command, shown in _steps_of(page):
        if command.startswith("pip "):
            continue
        done = shell(f"exec 2>&1; {command}")
        assert done.returncode == (137 if "crash" in command.split() else 0), (command, done.stdout)
        lines = (".*".join(map(re.escape, line.split("..."))) for line in shown)
        pattern = r"\n(?:.*\n)*?".join(f"^{line}$" for line in lines)
        assert re.search(pattern, done.stdout, re.M), (command, done.stdout)
