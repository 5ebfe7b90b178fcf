add_executable(tierfs-load load.cc)
target_link_libraries(tierfs-load PRIVATE CLI11::CLI11 fmt::fmt)
