add_executable(text_test text_test.cc)
target_link_libraries(text_test PRIVATE tierfs_cli GTest::gtest_main)
add_test(NAME text_test COMMAND text_test)
