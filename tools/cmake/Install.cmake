# Lets other projects say find_package(RocketSuite).
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/RocketSuite)
write_basic_package_version_file(RocketSuiteConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT RocketSuiteTargets NAMESPACE Rocket:: DESTINATION ${package_dir})
install(FILES tools/cmake/RocketSuiteConfig.cmake
              ${PROJECT_BINARY_DIR}/RocketSuiteConfigVersion.cmake DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)
