"""libtierfs as its users get it: installed, and found by pkg-config or CMake."""

import os
import re
import shlex
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support.mounts import BIN, CHECKOUT, run

BUILD = BIN.parent
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-pedantic"]

C_PROGRAM = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <tierfs/tierfs.h>

int main(int argc, char** argv) {
  tierfs_save* save = NULL;
  tierfs_saving* saving = NULL;
  if (argc != 2 || tierfs_saving_begin(argv[1], &saving) ||
      tierfs_save_create(argv[1], TIERFS_ZIP, &save) ||
      tierfs_save_add(save, "first", "hello", 5) || tierfs_save_add(save, "second", "C", 1) ||
      tierfs_save_wait(save) || tierfs_saving_finish(saving) || tierfs_flush(argv[1], NULL)) {
    fprintf(stderr, "%s\n", tierfs_error());
    return 1;
  }
  tierfs_save_free(save);
  tierfs_saving_free(saving);
  printf("direct saves: %d, driver: %d\n", (int)tierfs_count(TIERFS_DIRECT_SAVES),
         dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL);
  return 0;
}
"""

CXX_PROGRAM = r"""
#include <dlfcn.h>
#include <cstdio>
#include <tierfs/tierfs.hpp>

int main(int, char** argv) {
  const float values[] = {1, 2, 3, 4, 5, 6};
  tierfs::Saving saving;
  tierfs::Save save(argv[1], TIERFS_SAFETENSORS);
  save.AddTensor("values", values, sizeof(values), "F32", {2, 3});
  save.Wait();
  saving.Finish();
  std::printf("direct saves: %d, driver: %d\n", static_cast<int>(tierfs_count(TIERFS_DIRECT_SAVES)),
              dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr);
}
"""

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)
find_package(tierfs 0.1 REQUIRED)
add_executable(user user.cc)
# Otherwise the compiler keeps quiet about the installed headers.
set_target_properties(user PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
target_link_libraries(user PRIVATE tierfs::tierfs ${CMAKE_DL_LIBS})
"""


def build_option(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("TIERFS_BIN is not in a build folder")
    if build_option("TIERFS_SANITIZE"):
        pytest.skip("a program without a sanitizer cannot load this build of the library")
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def pkg_config(prefix):
    """The flags with which to compile and link, and the environment in which to run."""
    (found,) = prefix.rglob("tierfs.pc")
    environment = os.environ | {"PKG_CONFIG_PATH": str(found.parent)}
    flags = run("pkg-config", "--cflags", "--libs", "tierfs", env=environment).stdout
    libraries = filter(None, [str(found.parents[1]), os.environ.get("LD_LIBRARY_PATH")])
    return shlex.split(flags), os.environ | {"LD_LIBRARY_PATH": ":".join(libraries)}


@pytest.fixture(scope="module")
def example(pkg_config, tmp_path_factory):
    nvcc = shutil.which(build_option("TIERFS_NVCC"))
    if nvcc is None:
        pytest.skip("the build has no nvcc")
    program = tmp_path_factory.mktemp("example") / "save_from_gpu"
    source = CHECKOUT / "cuda/example/save_from_gpu.cu"
    run(nvcc, source, *pkg_config[0], "-o", program, timeout=150)
    return program


def has_gpu():
    return (
        bool(shutil.which("nvidia-smi")) and "GPU 0" in run("nvidia-smi", "-L", check=False).stdout
    )


def test_a_c99_program_built_with_pkg_config_saves_with_no_driver(pkg_config, mount, tmp_path):
    flags, environment = pkg_config
    (tmp_path / "user.c").write_text(C_PROGRAM)
    run("cc", "-std=c99", *STRICT, "user.c", *flags, "-ldl", "-o", "user", cwd=tmp_path)

    done = run(tmp_path / "user", mount.path / "saved.zip", env=environment)

    assert done.stdout == "direct saves: 1, driver: 0\n"
    with zipfile.ZipFile(mount.disk / "saved.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert members == {"first": b"hello", "second": b"C"}


def test_a_cxx11_program_built_with_find_package_saves_with_no_driver(prefix, mount, tmp_path):
    (tmp_path / "user.cc").write_text(CXX_PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}"]
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *options)
    run("cmake", "--build", tmp_path / "build")

    done = run(tmp_path / "build" / "user", mount.path / "saved.safetensors")

    assert done.stdout == "direct saves: 1, driver: 0\n"
    assert load_file(mount.path / "saved.safetensors")["values"].tolist() == [[1, 2, 3], [4, 5, 6]]


def test_the_cuda_example_compiles_and_starts(example, pkg_config):
    done = run(example, env=pkg_config[1], check=False)

    assert (done.returncode, done.stderr) == (1, "usage: save_from_gpu FILE.safetensors\n")


@pytest.mark.skipif(not has_gpu(), reason="there is no GPU")
def test_the_cuda_example_saves_the_output_of_its_kernel(example, pkg_config, mount):
    done = run(example, mount.path / "ramp.safetensors", env=pkg_config[1])

    assert done.stderr == ""
    mount.flush()
    ramp = np.arange(1024 * 1024, dtype=np.float32).reshape(1024, 1024)
    assert np.array_equal(load_file(mount.disk / "ramp.safetensors")["ramp"], ramp)
