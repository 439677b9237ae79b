pkg_check_modules(nessie_peers REQUIRED IMPORTED_TARGET hiredis lmdb libnghttp2)

rocket_program(bench_nessie OUTPUT_NAME nessie-bench
               SOURCES main.cc plan.cc stores.cc ordered_run.cc ordered_stores.cc etcd_store.cc
               LIBRARIES rocket_bench Rocket::nessie PkgConfig::nessie_peers PkgConfig::xxhash)
target_include_directories(bench_nessie PRIVATE ${PROJECT_SOURCE_DIR}/src)
