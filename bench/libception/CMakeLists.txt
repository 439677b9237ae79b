pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
rocket_benchmark(video SOURCES audience.cc library.cc video.cc workloads.cc
                 LIBRARIES PkgConfig::curl)

# It is run with the shim and without, so it is built as plainly as the programs that it stands for.
add_executable(bench_read_loop read_loop.cc)
set_target_properties(bench_read_loop PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
libception_bare(bench_read_loop)
