add_executable(crash_test
  borrowed_ram_tier.cc crash_test.cc job_history.cc model_test.cc past_test.cc real_test.cc
  tiers_test.cc trainer.cc workload.cc ../formats/samples.cc)
target_link_libraries(crash_test PRIVATE tierfs_test_support GTest::gtest_main)
add_test(NAME model COMMAND crash_test --gtest_filter=Model.*)
add_test(NAME crash COMMAND crash_test --gtest_filter=Crash.*)
add_test(NAME past COMMAND crash_test --gtest_filter=Rewinding.*)
add_test(NAME real COMMAND crash_test --gtest_filter=Real.*)
add_test(NAME tiers COMMAND crash_test --gtest_filter=Tiers.*)
