add_executable(tierfs-load load.cc)
target_link_libraries(tierfs-load PRIVATE CLI11::CLI11 use::fmt)

add_executable(tierfs-replay replay.cc)
target_link_libraries(tierfs-replay PRIVATE tierfs_tiering CLI11::CLI11)
