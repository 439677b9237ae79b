file(GLOB sources CONFIGURE_DEPENDS *.cc)
rocket_program(rbmq INSTALL SOURCES ${sources} LIBRARIES rocket_cli Rocket::rocketbufs
               nlohmann_json::nlohmann_json)
target_include_directories(rbmq PRIVATE ${PROJECT_SOURCE_DIR}/src)
