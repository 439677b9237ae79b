pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)

rocket_program(bench_nessie OUTPUT_NAME nessie-bench SOURCES main.cc stores.cc
               LIBRARIES rocket_bench Rocket::nessie PkgConfig::hiredis PkgConfig::xxhash)
