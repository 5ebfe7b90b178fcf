"""The manual's commands work for a normal user, and its links lead somewhere."""

import os
import re
import shutil

import pytest

from tests.support.mounts import BIN, CHECKOUT, run
from tests.support.pages import follow
from tests.support.users import ALICE

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]


@pytest.fixture
def newcomer(alices_sandbox):
    """A shell in which tierfs is installed already; tests/wheel installs it as the pages do."""
    shutil.copytree(BIN.parent / "lib", alices_sandbox.home / "lib", symlinks=True)
    (alices_sandbox.home / "bin/python").symlink_to("/usr/bin/python3")
    return alices_sandbox


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_do_what_the_page_shows(newcomer, page):
    (newcomer.home / "train.py").write_text(
        "open('work/model.pkl', 'w').close()" * (page == "README.md")
    )
    os.chown(newcomer.home / "train.py", ALICE, ALICE)
    follow(page, lambda script: newcomer.shell(ALICE, script, check=False))
    assert (newcomer.home / "work/model.pkl").is_file()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_has_its_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_a_build_names_all_missing_packages_at_once(tmp_path):
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON", "-DPKG_CONFIG_USE_CMAKE_PREFIX_PATH=OFF"
    environment = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path)}
    done = run("cmake", "-S", CHECKOUT, "-B", tmp_path, *hidden, env=environment, check=False)
    assert done.stderr.count("CMake Error") == 1
    packages = "libdeflate-dev libcli11-dev libfuse3-dev libmount-dev liburing-dev libxxhash-dev"
    assert f"sudo apt install {packages}\n" in done.stderr
