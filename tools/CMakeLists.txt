add_compile_definitions(TIERFS_VERSION="${PROJECT_VERSION}")

add_executable(mount.tierfs mount_main.cc)
target_link_libraries(mount.tierfs PRIVATE tierfs_daemon CLI11::CLI11)

add_executable(tierfs
  cli/client.cc
  cli/flush_commands.cc
  cli/history_commands.cc
  cli/status_command.cc
  tierfs_main.cc)
target_link_libraries(tierfs PRIVATE tierfs_common CLI11::CLI11)

add_subdirectory(bench)
