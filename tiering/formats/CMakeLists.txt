file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tierfs_formats STATIC ${sources})
