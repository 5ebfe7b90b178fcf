add_compile_definitions(TIERFS_VERSION="${PROJECT_VERSION}")

add_executable(mount.tierfs mount_main.cc)
target_link_libraries(mount.tierfs PRIVATE tierfs_daemon CLI11::CLI11)

add_library(tierfs_cli STATIC
  cli/block_devices.cc
  cli/client.cc
  cli/endurance.cc
  cli/explain_text.cc
  cli/flush_commands.cc
  cli/history_commands.cc
  cli/lifetime.cc
  cli/live_view.cc
  cli/prometheus.cc
  cli/rows.cc
  cli/set_command.cc
  cli/smart.cc
  cli/status_command.cc
  cli/status_text.cc
  cli/terminal.cc
  cli/tier_commands.cc
  cli/wear_command.cc
  cli/wear_text.cc)
target_link_libraries(tierfs_cli PUBLIC tierfs_common)
# Most of the time goes into the JSON header, so one unity file is quicker than two.
set_target_properties(tierfs_cli PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

add_executable(tierfs tierfs_main.cc)
target_link_libraries(tierfs PRIVATE tierfs_cli CLI11::CLI11)

add_subdirectory(bench)
