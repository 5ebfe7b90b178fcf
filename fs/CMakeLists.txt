# What the daemon and the `tierfs` command share.
add_library(tierfs_common STATIC
  config_file.cc
  config_options.cc
  handover.cc
  history_requests.cc
  holders.cc
  mount_namespace.cc
  mount_words.cc
  option_table.cc
  options.cc
  private_tmpfs.cc
  protocol/control_socket.cc
  protocol/mark_client.cc
  protocol/mount_table.cc
  ram_limit.cc
  signals.cc
  subprocess.cc
  units.cc
  unmount.cc)
target_link_libraries(tierfs_common
  PUBLIC tierfs_tiering nlohmann_json::nlohmann_json
  PRIVATE tomlplusplus::tomlplusplus)

add_library(tierfs_daemon STATIC
  claim.cc
  control_server.cc
  daemon.cc
  descriptors.cc
  direct_requests.cc
  ending.cc
  file_operations.cc
  growing_files.cc
  handshake.cc
  kernel_options.cc
  marks.cc
  name_operations.cc
  operations.cc
  replies.cc
  runs.cc
  session.cc
  shedding.cc
  threads.cc
  tier_requests.cc
  umount_hooks.cc
  workers.cc)
target_compile_definitions(tierfs_daemon PRIVATE FUSE_USE_VERSION=35)
target_link_libraries(tierfs_daemon PUBLIC tierfs_common PRIVATE PkgConfig::fuse3 PkgConfig::mount)
