pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)

rocket_benchmark(transfers SOURCES transfers.cc LIBRARIES Rocket::nessie PkgConfig::hiredis)
