add_subdirectory(cuda)
add_subdirectory(fs)
add_subdirectory(tiering/crash)
add_subdirectory(tiering/engine)
add_subdirectory(tiering/formats)
add_subdirectory(tiering/support)
add_subdirectory(tools)

# These tests' own code does little, and optimizing it would only slow the build.
foreach(test engine_test handover_test libtierfs_test parsing_test text_test)
  target_compile_options(${test} PRIVATE -O0)
endforeach()
