"""The man pages and the completions have the commands and options that --help has."""

import re
from pathlib import Path

import pytest

from tests.support.mounts import BIN, CHECKOUT, run

BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
FLAG = r"(?<![\w-])--?[a-zA-Z][a-z-]*"


def help_section(heading, *command):
    text = run(*command, "--help").stdout
    return re.search(rf"^{heading}:\n(.*?)(\n\n|\Z)", text, re.M | re.S | re.I)[1]


def help_flags(*command):
    starts = re.findall(r"^ +(-[-\w]+(?:, *-[-\w]+)*)", help_section("Options", *command), re.M)
    return set(re.findall(FLAG, " ".join(starts)))


def help_commands():
    return set(re.findall(r"^  ([a-z-]+)", help_section("Subcommands", "tierfs"), re.M))


def help_options():
    return set(re.findall(r"^ +(\w+=?)", help_section("Mount options", "mount.tierfs"), re.M))


def man_entries(page, heading):
    """The lines that have an indented description below them."""
    text = (CHECKOUT / "docs/man" / f"{page}.scd").read_text()
    section = re.search(rf"^# {heading}\n(.*?)^# ", text, re.M | re.S)[1]
    return re.findall(r"^(\*.*)\n\t", section, re.M)


def test_mount_tierfs_8_has_the_flags_and_options_of_help():
    flags = re.findall(FLAG, " ".join(man_entries("mount.tierfs.8", "FLAGS")))
    assert set(flags) == help_flags("mount.tierfs")
    options = re.findall(r"\*(\w+=?)\*", " ".join(man_entries("mount.tierfs.8", "MOUNT OPTIONS")))
    assert set(options) == help_options()


def test_tierfs_1_has_the_commands_and_flags_of_help():
    entries = man_entries("tierfs.1", "COMMANDS")
    documented = {entry.split("*")[1]: set(re.findall(FLAG, entry)) for entry in entries}
    assert documented == {
        command: help_flags("tierfs", command) - {"-h", "--help"} for command in help_commands()
    }


@pytest.mark.skipif(not BASH_COMPLETION.exists(), reason="bash-completion is not installed")
def test_bash_completes_commands_flags_and_options():
    script = """source "$1"; source "$2"; shift 2
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE=$* COMP_POINT=${#COMP_LINE}
    _tierfs "$1"; echo "${COMPREPLY[@]}" """

    def complete(program, *words):
        files = (BASH_COMPLETION, CHECKOUT / "tools/packaging/completions/tierfs.bash")
        return set(run("bash", "-c", script, "bash", *files, BIN / program, *words).stdout.split())

    assert complete("tierfs", "") == help_commands()
    assert complete("tierfs", "status", "-") == help_flags("tierfs", "status")
    assert complete("tierfs", "mark", "-") == help_flags("tierfs", "mark")
    assert complete("mount.tierfs", "-") == help_flags("mount.tierfs")
    assert complete("mount.tierfs", ".", "-o", "") == help_options()
    assert complete("tierfs", "run", ".", "-o", "ro,fl") == {"ro,flush="}
