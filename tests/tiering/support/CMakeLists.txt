add_library(tierfs_test_support STATIC sim_disk.cc sim_machine.cc test_mount.cc)
target_link_libraries(tierfs_test_support PUBLIC tierfs_tiering PRIVATE use::deflate)
