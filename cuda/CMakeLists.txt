include(CMakePackageConfigHelpers)

# It compiles the protocol's sources itself, so that it needs no shared fmt wherever it is copied.
add_library(libtierfs SHARED
  ../fs/protocol/control_socket.cc
  ../fs/protocol/mark_client.cc
  ../fs/protocol/mount_table.cc
  ../tiering/base/clock.cc
  ../tiering/base/crc.cc
  ../tiering/base/error.cc
  ../tiering/base/fd.cc
  ../tiering/base/text.cc
  api.cc
  daemon_link.cc
  flush.cc
  formats/raw.cc
  formats/safetensors.cc
  formats/zip.cc
  gpu/driver.cc
  gpu/gpu.cc
  gpu/kernel_image.cc
  gpu/transfer.cc
  host_work.cc
  mapped_slot.cc
  plain_file.cc
  process.cc
  reader.cc
  save_plan.cc
  save_run.cc
  saving.cc
  slot_client.cc
  target.cc
  turn.cc)
add_library(tierfs::tierfs ALIAS libtierfs)
set_target_properties(libtierfs PROPERTIES
  OUTPUT_NAME tierfs
  EXPORT_NAME tierfs
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(libtierfs INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(libtierfs PRIVATE
  fmt::fmt-header-only nlohmann_json::nlohmann_json tl::expected use::deflate Threads::Threads
  ${CMAKE_DL_LIBS})
# Its threads outlive any dlclose().
target_link_options(libtierfs PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)

find_program(TIERFS_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin
  DOC "Compiles the CRC kernel; OFF leaves the checksums to the CPU")
set(TIERFS_NVCC_FLAGS -arch=all-major CACHE STRING "Says for which GPUs the kernel is compiled")
set_source_files_properties(gpu/kernel_image.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(TIERFS_NVCC)
  set(kernel ${CMAKE_CURRENT_BINARY_DIR}/crc_kernel.fatbin)
  separate_arguments(nvcc_flags UNIX_COMMAND "${TIERFS_NVCC_FLAGS}")
  add_custom_command(OUTPUT ${kernel}
    COMMAND ${TIERFS_NVCC} ${nvcc_flags} -fatbin -Wno-deprecated-gpu-targets -I${PROJECT_SOURCE_DIR}
      -o ${kernel} ${CMAKE_CURRENT_SOURCE_DIR}/gpu/crc_kernel.cu
    DEPENDS gpu/crc_kernel.cu gpu/crc_math.h ../tiering/base/crc_math.h
    VERBATIM)
  set_source_files_properties(gpu/kernel_image.cc PROPERTIES
    COMPILE_DEFINITIONS TIERFS_KERNEL_FILE="${kernel}"
    OBJECT_DEPENDS ${kernel})
else()
  message(STATUS "No nvcc: libtierfs will checksum GPU buffers on the CPU")
endif()

# What `tierfs run` puts on PYTHONPATH. The package has another name there, so that it hides no
# installed one. Python writes no caches into an archive.
set(hooks ${PROJECT_BINARY_DIR}/lib/tierfs/hooks.zip)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/python/tierfs
  python/tierfs/*.py)
list(TRANSFORM modules PREPEND _tierfs/ OUTPUT_VARIABLE members)
list(TRANSFORM modules PREPEND python/tierfs/)
add_custom_command(OUTPUT ${hooks}
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/python/tierfs _tierfs
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/python/startup/sitecustomize.py
    ${CMAKE_CURRENT_SOURCE_DIR}/python/startup/__main__.py .
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/lib/tierfs
  COMMAND ${CMAKE_COMMAND} -E tar cf ${hooks} --format=zip sitecustomize.py __main__.py ${members}
  DEPENDS python/startup/sitecustomize.py python/startup/__main__.py ${modules}
  VERBATIM)
add_custom_target(hooks ALL DEPENDS ${hooks})
add_dependencies(hooks libtierfs)
install(FILES ${hooks} DESTINATION ${CMAKE_INSTALL_LIBDIR}/tierfs)

if(SKBUILD)
  # One copy for the package, and one where the programs and their hooks look. A wheel has no links.
  install(TARGETS libtierfs LIBRARY DESTINATION ${SKBUILD_PLATLIB_DIR}/tierfs)
  install(FILES $<TARGET_FILE:libtierfs> DESTINATION ${CMAKE_INSTALL_LIBDIR} RENAME libtierfs.so.0)
  return()
endif()

set_target_properties(libtierfs PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
install(TARGETS libtierfs EXPORT tierfs)
install(DIRECTORY include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tierfs)
install(EXPORT tierfs NAMESPACE tierfs:: FILE tierfs-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tierfs-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tierfs-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH prefix_from_pc_file /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(tierfs.pc.in tierfs.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tierfs.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
