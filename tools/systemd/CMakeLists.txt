# rocket_unit(NAME COMMAND ARGUMENTS DESCRIPTION [STOP_TIMEOUT time] [STATE_FOLDER name]): installs
# NAME.service, which may write only to /var/lib/STATE_FOLDER. It names an absolute path, and
# `cmake --install --prefix` gives the prefix only then.
function(rocket_unit name command arguments description)
  cmake_parse_arguments(PARSE_ARGV 4 arg "" "STOP_TIMEOUT;STATE_FOLDER" "")
  if(NOT arg_STOP_TIMEOUT)
    set(arg_STOP_TIMEOUT 90)
  endif()
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}.service)
  install(CODE "
    set(bindir \"${CMAKE_INSTALL_BINDIR}\")
    cmake_path(ABSOLUTE_PATH bindir BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    set(name [[${name}]])
    set(command [[${command}]])
    set(arguments [[${arguments}]])
    set(description [[${description}]])
    set(stop_timeout [[${arg_STOP_TIMEOUT}]])
    set(state_folder [[${arg_STATE_FOLDER}]])
    configure_file([[${CMAKE_CURRENT_SOURCE_DIR}/server.service.in]] [[${unit}]] @ONLY)")
  install(FILES ${unit} DESTINATION lib/systemd/system)
endfunction()

if(ROCKET_BUILD_NESSIE)
  # A node does not stop while that would lose keys, and systemd must not kill it meanwhile.
  rocket_unit(nessie "nessie serve"
              "--listen shm://nessie --listen tcp://127.0.0.1:7500 --shm-group rocket"
              "A node of the Nessie key-value store" STOP_TIMEOUT infinity STATE_FOLDER nessie)
  rocket_unit(nessie-gateway "nessie gateway" "shm://nessie --resp 127.0.0.1:6379"
              "A Redis front end to the Nessie key-value store")
endif()
if(ROCKET_BUILD_ROCKETBUFS)
  rocket_unit(rbmq "rbmq broker"
              "--listen shm://rbmq --listen tcp://127.0.0.1:7400 --shm-group rocket"
              "The RBMQ message broker" STATE_FOLDER rbmq)
  rocket_unit(rocketstreams-ingest "rocketstreams ingest"
              "--http 127.0.0.1:8081 --listen shm://rocketstreams --listen tcp://127.0.0.1:7600 \
--shm-group rocket"
              "A RocketStreams ingest node, which takes live video from encoders")
  rocket_unit(rocketstreams-edge "rocketstreams edge" "shm://rocketstreams --http 127.0.0.1:8080"
              "A RocketStreams edge, which serves live video to players")
endif()
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME rocket.conf)
