add_executable(parsing_test config_test.cc parsing_test.cc pattern_test.cc)
target_link_libraries(parsing_test PRIVATE tierfs_common GTest::gtest_main)
add_test(NAME parsing_test COMMAND parsing_test)

add_executable(handover_test handover_test.cc headroom_test.cc release_queue_test.cc)
target_link_libraries(handover_test PRIVATE tierfs_common GTest::gtest_main)
add_test(NAME handover_test COMMAND handover_test)
