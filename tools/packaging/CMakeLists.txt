if(SKBUILD)
  install(TARGETS mount.tierfs tierfs DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS mount.tierfs tierfs)
endif()
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)

set(data ${CMAKE_INSTALL_DATADIR})
install(FILES completions/tierfs.bash DESTINATION ${data}/bash-completion/completions RENAME tierfs)
install(FILES completions/tierfs.bash DESTINATION ${data}/bash-completion/completions
  RENAME mount.tierfs)
install(FILES completions/tierfs.fish DESTINATION ${data}/fish/vendor_completions.d)
install(FILES completions/tierfs.fish DESTINATION ${data}/fish/vendor_completions.d
  RENAME mount.tierfs.fish)

find_program(TIERFS_SCDOC scdoc)
if(TIERFS_SCDOC)
  foreach(page mount.tierfs.8 tierfs.1)
    set(source ${PROJECT_SOURCE_DIR}/docs/man/${page}.scd)
    add_custom_command(OUTPUT ${page}.gz
      COMMAND ${TIERFS_SCDOC} < ${source} > ${page}
      COMMAND gzip -9nf ${page}
      DEPENDS ${source}
      VERBATIM)
    string(REGEX MATCH "[0-9]$" section ${page})
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}.gz
      DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
  endforeach()
  add_custom_target(manual ALL DEPENDS mount.tierfs.8.gz tierfs.1.gz)
else()
  message(NOTICE "scdoc is not installed, so there will be no man pages")
endif()

if(SKBUILD)
  # The terms of the libraries that are inside the programs, as Debian's packages state them.
  foreach(package libcli11-dev libdeflate-dev libexpected-dev libfmt-dev libfuse3-dev libspdlog-dev
      libtomlplusplus-dev liburing-dev libxxhash-dev nlohmann-json3-dev)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences
      RENAME ${package} OPTIONAL)
  endforeach()
  return()
endif()

configure_file(install_by_prefix.cmake.in install_by_prefix.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_by_prefix.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The tierfs authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "FUSE filesystem that absorbs checkpoint rewrites in RAM")
set(CPACK_PACKAGE_DESCRIPTION
  "Trainers rewrite the same checkpoint thousands of times. tierfs keeps those\n\
rewrites in RAM, and flushes only the latest complete version to the disk.")
set(CPACK_STRIP_FILES ON)
# With this, the install script sees the real prefix and not the staging folder.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS fuse3)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS smartmontools)
include(CPack)
