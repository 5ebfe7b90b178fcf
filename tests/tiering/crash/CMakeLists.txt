add_executable(crash_test borrowed_ram_tier.cc crash_test.cc model_test.cc workload.cc)
target_link_libraries(crash_test PRIVATE tierfs_test_support GTest::gtest_main)
add_test(NAME model COMMAND crash_test --gtest_filter=Model.*)
add_test(NAME crash COMMAND crash_test --gtest_filter=Crash.*)
