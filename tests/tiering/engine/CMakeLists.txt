add_executable(engine_test
  budget_test.cc
  cold_test.cc
  concurrency_test.cc
  corrupt_test.cc
  cut_test.cc
  databases_test.cc
  direct_test.cc
  edits_test.cc
  hazard_test.cc
  holes_test.cc
  mirror_test.cc
  open_files_test.cc
  open_saves_test.cc
  other_disks_test.cc
  policy_test.cc
  ram_test.cc
  recovery_test.cc
  rules_test.cc
  same_bytes_test.cc
  spill_faults_test.cc
  versions_test.cc
  ../crash/borrowed_ram_tier.cc
  ../formats/samples.cc)
target_link_libraries(engine_test PRIVATE tierfs_test_support GTest::gtest_main)
add_test(NAME engine_test COMMAND engine_test)
