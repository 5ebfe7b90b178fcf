add_subdirectory(formats)

add_library(tierfs_base STATIC
  base/clock.cc
  base/error.cc
  base/fd.cc
  base/frames.cc
  base/log.cc
  base/text.cc)
target_link_libraries(tierfs_base PUBLIC fmt::fmt tl::expected PRIVATE spdlog::spdlog PkgConfig::xxhash)

add_library(tierfs_tiering STATIC
  change.cc
  direct/loan.cc
  direct/saver.cc
  disk/disk_util.cc
  disk/file_cache.cc
  disk/image_writer.cc
  disk/posix_disk.cc
  disk/posix_file.cc
  disk/posix_metadata.cc
  engine.cc
  history.cc
  flush/apply.cc
  flush/backlog.cc
  flush/budget.cc
  flush/cut.cc
  flush/flusher.cc
  flush/intent.cc
  flush/kept.cc
  flush/ledger.cc
  flush/lost_saves.cc
  flush/plan.cc
  flush/policy.cc
  flush/publication.cc
  flush/readiness.cc
  flush/set_aside.cc
  flush/stage.cc
  flush/unchanged.cc
  journal/journal.cc
  ops/attributes.cc
  ops/drafts.cc
  ops/files.cc
  ops/names.cc
  ops/side_files.cc
  ops/writer.cc
  ram/direct_slots.cc
  ram/ram_bytes.cc
  ram/slot_pool.cc
  ram/spill.cc
  ram/version.cc
  recovery/journal_reader.cc
  recovery/reconcile.cc
  recovery/recovery.cc
  recovery/workspace.cc
  rules/pattern.cc
  state.cc
  status.cc
  tiers/volume.cc
  tree/checksums.cc
  tree/loader.cc
  tree/node.cc
  tree/tree.cc
  tree/vetting.cc)
target_link_libraries(tierfs_tiering
  PUBLIC tierfs_base tierfs_formats Threads::Threads
  PRIVATE PkgConfig::deflate PkgConfig::uring PkgConfig::xxhash)
