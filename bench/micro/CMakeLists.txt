find_package(benchmark REQUIRED)

# The libraries do not offer these pieces, so their sources are compiled in.
set(root ${PROJECT_SOURCE_DIR})
file(GLOB code_sources ${root}/nessie/replication/code/*.cc)
rocket_benchmark(micro
  SOURCES nessie.cc rings.cc wire.cc ${code_sources} ${root}/nessie/format/hash.cc
          ${root}/src/resp/parser.cc ${root}/src/transport/shm/pipe.cc
  LIBRARIES benchmark::benchmark_main Rocket::rocketbufs PkgConfig::xxhash ${NESSIE_JERASURE}
            ${NESSIE_GF_COMPLETE})
target_include_directories(bench_micro PRIVATE ${root}/src ${root}/nessie)
target_include_directories(bench_micro SYSTEM PRIVATE ${NESSIE_JERASURE_HEADERS})
