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
set_target_properties(bench_micro PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(bench_micro PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
