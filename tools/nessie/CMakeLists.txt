file(GLOB sources CONFIGURE_DEPENDS *.cc)
rocket_program(nessie_command OUTPUT_NAME nessie INSTALL SOURCES ${sources}
               LIBRARIES Rocket::nessie rocket_cli nlohmann_json::nlohmann_json)
target_include_directories(nessie_command PRIVATE ${PROJECT_SOURCE_DIR}/src)
