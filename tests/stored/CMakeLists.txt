find_package(nlohmann_json REQUIRED)

add_library(stored_test_support STATIC brokers.cc)
target_include_directories(stored_test_support PUBLIC ${PROJECT_SOURCE_DIR}/rocketbufs)
target_link_libraries(stored_test_support PUBLIC Rocket::rocketbufs rocket_test_support)
target_precompile_headers(stored_test_support REUSE_FROM rocket_test_support)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
rocket_test(stored THREADED SOURCES ${sources} LIBRARIES stored_test_support
            nlohmann_json::nlohmann_json DEPENDS rbmq)
