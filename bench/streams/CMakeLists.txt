pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
rocket_benchmark(streams SOURCES main.cc producers.cc redis_edge.cc viewers.cc workload.cc
                 LIBRARIES PkgConfig::curl PkgConfig::hiredis)
