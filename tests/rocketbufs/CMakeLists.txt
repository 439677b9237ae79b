set(examples splicing_broker buffer_publisher buffer_subscriber rbmq_hello)
foreach(example ${examples})
  rocket_program(${example} FOLDER examples SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/${example}.cc
                 LIBRARIES Rocket::rocketbufs)
endforeach()

rocket_test(rocketbufs THREADED SHARDS 2 LIBRARIES Rocket::rocketbufs resp_test_support
            SOURCES buffers_test.cc callbacks_test.cc splice_test.cc guards_test.cc rbmq_test.cc
                    queues_test.cc redis_test.cc stalls_test.cc)
target_include_directories(rocketbufs_test PRIVATE ${PROJECT_SOURCE_DIR}/rocketbufs)

# Readers in overwrite mode race with the writer by design, so this is not for the thread sanitizer.
rocket_test(rbmq SHARDS 2 LIBRARIES Rocket::rocketbufs resp_test_support DEPENDS rbmq ${examples}
            SOURCES command_test.cc exit_status_test.cc fork_test.cc limits_test.cc
                    overwrite_test.cc service_test.cc)
