add_library(rocket_bench STATIC measure.cc stream.cc)
target_include_directories(rocket_bench PUBLIC ${PROJECT_SOURCE_DIR}/bench)
rocket_unity(rocket_bench)
target_link_libraries(rocket_bench PUBLIC rocket_cli)
