rocket_program(reception INSTALL SOURCES reception.cc LIBRARIES ception rocket_cli)
rocket_program(libception INSTALL SOURCES libception.cc stats_view.cc LIBRARIES ception rocket_cli)
add_dependencies(libception deception)

# The units name absolute paths, and `cmake --install --prefix` gives the prefix only then.
set(units ${CMAKE_CURRENT_BINARY_DIR}/systemd)
install(CODE "
  set(bindir \"${CMAKE_INSTALL_BINDIR}\")
  set(libdir \"${CMAKE_INSTALL_LIBDIR}\")
  cmake_path(ABSOLUTE_PATH bindir BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
  cmake_path(ABSOLUTE_PATH libdir BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
  foreach(name reception.service libception.conf)
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/systemd/\${name}.in\" \"${units}/\${name}\" @ONLY)
  endforeach()")
install(FILES ${units}/reception.service DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME libception.conf)
# Not where systemd looks: installing the suite must not change how a web server starts.
install(FILES ${units}/libception.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/libception)

# The simulated disk's server, which tools/slowdisk starts.
pkg_check_modules(fuse3 QUIET IMPORTED_TARGET fuse3)
if(fuse3_FOUND)
  rocket_program(slowdisk_server FOLDER libexec SOURCES slowdisk_server.cc
                 LIBRARIES PkgConfig::fuse3 Threads::Threads)
  libception_bare(slowdisk_server)
endif()
