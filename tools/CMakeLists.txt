find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(rocket_cli STATIC cli/cli.cc cli/findings.cc cli/manual.cc cli/secret_file.cc
            cli/stop_signal.cc)
target_include_directories(rocket_cli PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}
                           PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rocket_cli PUBLIC Rocket::rocketnet fmt::fmt
                      PRIVATE rocket_internal CLI11::CLI11 nlohmann_json::nlohmann_json)
# Parsing runs once, and optimising CLI11 takes longer than compiling the rest of a command.
rocket_unity(rocket_cli)
set_source_files_properties(cli/cli.cc PROPERTIES COMPILE_OPTIONS -O0)

rocket_program(rocketnet_command OUTPUT_NAME rocketnet INSTALL SOURCES rocketnet.cc
               LIBRARIES rocket_cli rocket_internal)
if(ROCKET_BUILD_ROCKETBUFS)
  add_subdirectory(rbmq)
  add_subdirectory(rocketstreams)
endif()
if(ROCKET_BUILD_NESSIE)
  add_subdirectory(nessie)
endif()
if(ROCKET_BUILD_LIBCEPTION)
  add_subdirectory(libception)
endif()
add_subdirectory(systemd)
