add_compile_definitions(TIERFS_VERSION="${PROJECT_VERSION}")

add_executable(mount.tierfs mount_main.cc)
target_link_libraries(mount.tierfs PRIVATE tierfs_daemon CLI11::CLI11)

add_library(tierfs_cli STATIC
  cli/block_devices.cc
  cli/child_command.cc
  cli/client.cc
  cli/endurance.cc
  cli/explain_text.cc
  cli/flush_commands.cc
  cli/flush_report.cc
  cli/history_commands.cc
  cli/lifetime.cc
  cli/live_view.cc
  cli/mark_command.cc
  cli/prometheus.cc
  cli/rows.cc
  cli/run_command.cc
  cli/run_hooks.cc
  cli/run_mount.cc
  cli/run_streams.cc
  cli/run_tmpdir.cc
  cli/set_command.cc
  cli/smart.cc
  cli/snapshot_command.cc
  cli/status_command.cc
  cli/status_text.cc
  cli/terminal.cc
  cli/tier_commands.cc
  cli/unmounting.cc
  cli/upgrade_command.cc
  cli/wear_command.cc
  cli/wear_text.cc
  cli/write_counters.cc)
target_link_libraries(tierfs_cli PUBLIC tierfs_common)
# Most of the time goes into the JSON header, so one unity file is quicker than two.
set_target_properties(tierfs_cli PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# It is not linked to libtierfs, so `tierfs` also works when copied by itself.
file(RELATIVE_PATH libdir_from_bindir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(tierfs_cli PRIVATE TIERFS_LIBDIR_FROM_BINDIR="${libdir_from_bindir}")

add_library(tierfs_doctor STATIC
  doctor/doctor.cc doctor/gpus.cc doctor/machine.cc doctor/python.cc doctor/trial.cc)
target_link_libraries(tierfs_doctor PRIVATE tierfs_cli use::uring ${CMAKE_DL_LIBS})

add_executable(tierfs tierfs_main.cc umount_helper.cc)
target_link_libraries(tierfs PRIVATE tierfs_cli tierfs_doctor CLI11::CLI11)
add_dependencies(tierfs hooks)

if(NOT SKBUILD)
  add_subdirectory(bench)
endif()
add_subdirectory(packaging)
