# Finds the compiler and the libraries, and names all that are missing in one message. It defines
# the targets use::NAME for the libraries that have code to link.
#
# A wheel's programs carry those libraries inside them. So a keeper can still restart its daemon
# after pip has replaced or removed the package. libmount stays the machine's own, since it shares a
# table with umount(8); it comes with the `mount` that fusermount3 relies on.

set(missing "")

# usage: need(DEBIAN_PACKAGE VARIABLE)
macro(need package found)
  if(NOT ${found})
    list(APPEND missing ${package})
  endif()
endmacro()

# usage: need_package(DEBIAN_PACKAGE NAME [VERSION])
macro(need_package package name)
  find_package(${name} ${ARGN} QUIET)
  need(${package} ${name}_FOUND)
endmacro()

# usage: need_module(DEBIAN_PACKAGE NAME PKG_CONFIG_MODULE)
macro(need_module package name module)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  need(${package} ${name}_FOUND)
  list(APPEND modules ${name})
endmacro()

include(CheckLanguage)
check_language(CXX)
need(g++ CMAKE_CXX_COMPILER)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  find_package(Threads REQUIRED)
endif()
find_package(PkgConfig QUIET)
need(pkg-config PKG_CONFIG_FOUND)

need_package(libfmt-dev fmt)
need_package(nlohmann-json3-dev nlohmann_json)
need_package(libexpected-dev tl-expected)
need_module(libdeflate-dev deflate libdeflate)
if(TIERFS_PROGRAMS)
  need_package(libcli11-dev CLI11)
  if(CMAKE_CXX_COMPILER)  # Its own search for threads would end the configuration.
    find_package(spdlog QUIET)
  endif()
  need(libspdlog-dev spdlog_FOUND)
  need_module(libfuse3-dev fuse3 fuse3>=3.10)
  need_module(libmount-dev mount mount)
  need_module(liburing-dev uring liburing)
  need_module(libxxhash-dev xxhash libxxhash)
  find_package(tomlplusplus 3 QUIET)
  cmake_host_system_information(RESULT ubuntu QUERY DISTRIB_UBUNTU_CODENAME)
  if(NOT ubuntu STREQUAL "jammy")
    need(libtomlplusplus-dev tomlplusplus_FOUND)
  endif()
endif()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "tierfs cannot be built without some packages. On Debian or Ubuntu, run:\n"
    " sudo apt install ${missing}\n"
    "Without root, install a wheel that was built elsewhere; see docs/install.md.")
endif()

if(TIERFS_PROGRAMS AND NOT tomlplusplus_FOUND)
  message(NOTICE "Ubuntu 22.04 has no package of toml++, so 3.3.0 is fetched with git")
  include(FetchContent)
  FetchContent_Declare(tomlplusplus
    GIT_REPOSITORY https://github.com/marzer/tomlplusplus.git
    GIT_TAG c635f218c0aefc801d9748841930365e54fe3089
    GIT_SUBMODULES "")
  FetchContent_MakeAvailable(tomlplusplus)
endif()

function(use name)
  add_library(use::${name} INTERFACE IMPORTED)
  target_link_libraries(use::${name} INTERFACE ${ARGN})
endfunction()

if(NOT SKBUILD)
  use(fmt fmt::fmt)
  use(spdlog spdlog::spdlog)
  use(toml tomlplusplus::tomlplusplus)
  foreach(name IN LISTS modules)
    use(${name} PkgConfig::${name})
  endforeach()
  return()
endif()

# Unused parts of libstdc++ would ask for the newest C library.
add_link_options(-static-libstdc++ LINKER:--as-needed,--gc-sections)
use(fmt fmt::fmt-header-only)
use(spdlog spdlog::spdlog_header_only)
use(toml)
target_include_directories(use::toml INTERFACE
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
use(mount PkgConfig::mount)
list(REMOVE_ITEM modules mount)
foreach(name IN LISTS modules)
  use(${name} Threads::Threads ${CMAKE_DL_LIBS})
  target_include_directories(use::${name} INTERFACE ${${name}_INCLUDE_DIRS})
  list(REMOVE_ITEM ${name}_STATIC_LIBRARIES dl m pthread rt)
  foreach(library IN LISTS ${name}_STATIC_LIBRARIES)
    # Some distributions have no archives. The wheel then fits only their own libraries.
    find_library(${library}_for_wheel NAMES lib${library}.a ${library}
      HINTS ${${name}_LIBRARY_DIRS} REQUIRED)
    target_link_libraries(use::${name} INTERFACE ${${library}_for_wheel})
  endforeach()
endforeach()
