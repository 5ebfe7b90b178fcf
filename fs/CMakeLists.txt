# What the daemon and the `tierfs` command share.
add_library(tierfs_common STATIC
  config_file.cc
  config_options.cc
  handover.cc
  headroom.cc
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
  threads.cc
  units.cc
  unmount.cc)
target_link_libraries(tierfs_common
  PUBLIC tierfs_tiering nlohmann_json::nlohmann_json
  PRIVATE use::toml)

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
  keeper/charter.cc
  keeper/custody.cc
  keeper/items.cc
  keeper/keeper.cc
  keeper/keeper_link.cc
  keeper/waiter.cc
  kernel_options.cc
  lanes.cc
  marks.cc
  memory_watch.cc
  name_operations.cc
  notices.cc
  on_flush.cc
  operations.cc
  policy_requests.cc
  ram_place.cc
  remount.cc
  replies.cc
  runs.cc
  serving.cc
  session.cc
  set_id.cc
  shedding.cc
  takeover.cc
  tier_requests.cc
  umount_hooks.cc
  upgrades.cc
  view_operations.cc
  view_requests.cc
  workers.cc)
target_compile_definitions(tierfs_daemon PRIVATE FUSE_USE_VERSION=35 TIERFS_VERSION="${PROJECT_VERSION}")
target_link_libraries(tierfs_daemon PUBLIC tierfs_common PRIVATE use::fuse3 use::mount)
