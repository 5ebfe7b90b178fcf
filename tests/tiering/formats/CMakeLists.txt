add_executable(formats_test formats_test.cc samples.cc)
target_link_libraries(formats_test PRIVATE tierfs_formats GTest::gtest_main)
add_test(NAME formats_test COMMAND formats_test)

# Never linked here. It is built so that it keeps compiling, and so that the linters see it.
add_library(formats_fuzz OBJECT fuzz.cc)
