add_executable(formats_test
  archives_test.cc arrays_test.cc contents_test.cc formats_test.cc objects_test.cc samples.cc)
target_link_libraries(formats_test PRIVATE tierfs_formats GTest::gtest_main)
add_test(NAME formats_test COMMAND formats_test)

# Never linked here. It is built so that it keeps compiling, and so that the linters see it.
add_library(formats_fuzz OBJECT fuzz.cc)
