add_subdirectory(tiering/formats)
