# The shared libraries: what they export, and what is installed with them.

# rocket_library_code(TARGET): compiles TARGET's sources as parts of a shared library, which exports
# only what is marked ROCKET_EXPORT. They go into few translation units (see `rocket_unit`), so the
# headers are parsed only a few times and a data path can be inlined.
function(rocket_library_code target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                        UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
  # Calls within a library are direct, and can be inlined.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-plt)
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# rocket_unit(TARGET NAME GLOB... [EXCEPT FILE...]): adds those sources to TARGET as one translation
# unit.
function(rocket_unit target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "EXCEPT")
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${arg_UNPARSED_ARGUMENTS})
  list(REMOVE_ITEM sources ${arg_EXCEPT})
  target_sources(${target} PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()

# rocket_library(NAME DESCRIPTION): the installed shared library Rocket::NAME. Unless it is RocketNet,
# it holds every .cc below this folder, and what those use of `rocket_internal`.
function(rocket_library name description)
  add_library(${name} SHARED)
  rocket_library_code(${name})
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports}
                        ROCKET_DESCRIPTION "${description}")
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_options(${name} PRIVATE
                      LINKER:-Bsymbolic-functions,--gc-sections,--version-script=${exports})
  if(NOT name STREQUAL rocketnet)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
    target_sources(${name} PRIVATE ${sources})
    target_link_libraries(${name} PRIVATE rocket_internal
                          PUBLIC $<BUILD_INTERFACE:Rocket::rocketnet> $<INSTALL_INTERFACE:rocketnet>)
  endif()
  cmake_language(EVAL CODE "cmake_language(DEFER CALL rocket_white_box ${name})")
  install(TARGETS ${name} EXPORT RocketSuiteTargets
          LIBRARY COMPONENT ${name} NAMELINK_COMPONENT dev)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE COMPONENT ${name} RENAME copyright
          DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/lib${name}${PROJECT_VERSION_MAJOR})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/${name} TYPE INCLUDE COMPONENT dev)
  rocket_pkg_config(${name} "${description}")
endfunction()

# The file finds the prefix from its own place, since `cmake --install --prefix` may move it.
function(rocket_pkg_config name description)
  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  if(NOT name STREQUAL rocketnet)
    set(requires "rocketnet = ${PROJECT_VERSION}")
  endif()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/library.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT dev)
endfunction()

# Rocket::NAME is the shared library, except to a program with the property ROCKET_WHITE_BOX. That
# gets an archive of the same objects, in which nothing is hidden.
function(rocket_white_box name)
  add_library(${name}_whole STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${name}>)
  get_target_property(dependencies ${name} LINK_LIBRARIES)
  get_target_property(public_dependencies ${name} INTERFACE_LINK_LIBRARIES)
  target_link_libraries(${name}_whole PRIVATE ${dependencies} INTERFACE ${public_dependencies})
  target_include_directories(${name}_whole INTERFACE ${PROJECT_SOURCE_DIR}/include)
  add_library(${name}_either INTERFACE)
  target_link_libraries(${name}_either INTERFACE
                        $<IF:$<BOOL:$<TARGET_PROPERTY:ROCKET_WHITE_BOX>>,${name}_whole,${name}>)
  add_library(Rocket::${name} ALIAS ${name}_either)
endfunction()
