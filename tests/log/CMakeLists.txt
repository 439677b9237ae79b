file(GLOB sources CONFIGURE_DEPENDS *.cc)
rocket_test(log THREADED SOURCES ${sources} LIBRARIES Rocket::rocketbufs)
target_include_directories(log_test PRIVATE ${PROJECT_SOURCE_DIR}/rocketbufs)
