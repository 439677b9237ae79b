pkg_check_modules(nats REQUIRED IMPORTED_TARGET libnats)
pkg_check_modules(rdkafka REQUIRED IMPORTED_TARGET rdkafka)

add_library(rocket_bench_log STATIC program.cc)
target_link_libraries(rocket_bench_log PUBLIC rocket_bench)

rocket_benchmark(log_rbmq SOURCES rbmq.cc LIBRARIES rocket_bench_log Rocket::rocketbufs)
rocket_benchmark(log_kafka SOURCES kafka.cc LIBRARIES rocket_bench_log PkgConfig::rdkafka)
rocket_benchmark(log_jetstream SOURCES jetstream.cc LIBRARIES rocket_bench_log PkgConfig::nats)
