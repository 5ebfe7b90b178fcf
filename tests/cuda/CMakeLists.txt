# In a folder of its own, so that no other program finds it in place of the driver.
add_library(fake_cuda SHARED
  fake/controls.cc fake/crc_block.cc fake/functions.cc fake/machine.cc fake/program.cc)
set_target_properties(fake_cuda PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)
target_link_libraries(fake_cuda PRIVATE Threads::Threads)

add_executable(libtierfs_test
  arguments_test.cc
  checksum_test.cc
  crc_math_test.cc
  driver_abi_test.cc
  driver_failure_test.cc
  fixture.cc
  load_test.cc
  pinning_test.cc
  real_mount.cc
  saving_test.cc
  stand_in_test.cc
  stream_order_test.cc)
target_link_libraries(libtierfs_test PRIVATE
  fake_cuda libtierfs use::deflate GTest::gtest_main)
target_compile_definitions(libtierfs_test PRIVATE
  TIERFS_BIN="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  TIERFS_HAS_KERNEL=$<BOOL:${TIERFS_NVCC}>)
# RPATH, unlike RUNPATH, comes before an LD_LIBRARY_PATH that has the real driver.
target_link_options(libtierfs_test PRIVATE LINKER:--disable-new-dtags)
add_dependencies(libtierfs_test mount.tierfs tierfs)
add_test(NAME libtierfs_test COMMAND libtierfs_test)

cmake_path(GET TIERFS_NVCC PARENT_PATH nvcc_folder)
find_path(TIERFS_CUDA_INCLUDE cuda.h HINTS ${nvcc_folder}/../include
  DOC "Has the cuda.h against which cuda/gpu/driver.h is checked")
if(TIERFS_CUDA_INCLUDE)
  target_include_directories(libtierfs_test SYSTEM PRIVATE ${TIERFS_CUDA_INCLUDE})
endif()
