# shellcheck shell=bash
# Shared by the scripts beside it. For Debian 12 and Ubuntu 22.04 or later.

ROOT=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
JOBS=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

BUILD_PACKAGES=(
  g++ cmake make pkg-config fuse3 libfuse3-dev liburing-dev libspdlog-dev libfmt-dev libcli11-dev
  nlohmann-json3-dev libdeflate-dev libxxhash-dev libexpected-dev libmount-dev scdoc python3
)
# Ubuntu 22.04 has no toml++, so there CMake fetches it.
if grep -qsx UBUNTU_CODENAME=jammy /etc/os-release; then
  BUILD_PACKAGES+=(git ca-certificates)
else
  BUILD_PACKAGES+=(libtomlplusplus-dev)
fi
TEST_PACKAGES=(
  libgtest-dev clang-format clang-tidy git rsync sqlite3 attr e2fsprogs xfsprogs
  python3-venv bash-completion dpkg-dev file btrfs-progs exfatprogs exfat-fuse ntfs-3g bindfs
)
BENCHMARK_PACKAGES=(e2fsprogs mergerfs rclone python3-venv)
# Each of these has wheels for Python 3.10 to 3.12.
PYTHON_PACKAGES=(
  pytest==9.2.0 ruff==0.17.8 mypy==2.5.0 numpy==2.2.6 h5py==3.16.0 safetensors==0.8.0
  torch==2.11.0
)

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo -- "$@"
  else
    die "cannot run '$*': it needs root, and sudo is not installed. Run this script as root."
  fi
}

install_missing() {
  command -v dpkg-query >/dev/null ||
    die "cannot install packages: this is not Debian or Ubuntu. The project needs: $*"
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Abbrev}' "$package" 2>/dev/null) == ?i* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  as_root apt-get -qq update
  # A new machine often runs its own upgrades at first boot, and holds the lock meanwhile.
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
    install --no-install-recommends "${missing[@]}"
}

set_up_building() {
  install_missing "${BUILD_PACKAGES[@]}"
}

set_up_benchmark() {
  install_missing "${BUILD_PACKAGES[@]}" "${BENCHMARK_PACKAGES[@]}"
  set_up_python
}

set_up_testing() {
  install_missing "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
  # A bare chroot lacks it, and fusermount3 then unmounts nothing for a normal user.
  [[ -e /etc/mtab ]] || as_root ln -s ../proc/self/mounts /etc/mtab
  set_up_python
}

set_up_python() {
  local venv=$ROOT/.venv
  # The system's Python, because the pins may have no wheels for whichever comes first in PATH.
  [[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
  # Most of PyTorch's modules are never imported, so compiling them all would be wasted.
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
    "${PYTHON_PACKAGES[@]}"
  PATH=$venv/bin:$PATH
}

# Parsing headers is most of the compiler's and clang-tidy's time, and a unity build does it once.
configure() {
  cmake -S "$ROOT" -B "$ROOT/build" --log-level=WARNING -DCMAKE_UNITY_BUILD=ON "$@"
}

configure_with_tests() {
  configure -DTIERFS_TESTS=ON -DTIERFS_WERROR=ON
}

build() {
  cmake --build "$ROOT/build" --parallel "$JOBS" "$@"
}

# A build folder that is already configured keeps its options, so its tests are not switched off.
build_programs() {
  [[ -f $ROOT/build/Makefile || -f $ROOT/build/build.ninja ]] || configure -DTIERFS_TESTS=OFF
  build --target "$@"
}
