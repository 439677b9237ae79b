pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)

rocket_benchmark(memory SOURCES main.cc key_store.cc LIBRARIES Rocket::nessie PkgConfig::hiredis)
