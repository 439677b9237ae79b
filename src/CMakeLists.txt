rocket_library(rocketnet "One-sided operations over RDMA, TCP, TLS and shared memory")
rocket_exports(rocketnet NAMESPACES rocketnet)
target_link_libraries(rocketnet
  PUBLIC tl::expected Threads::Threads
  PRIVATE OpenSSL::SSL OpenSSL::Crypto PkgConfig::microhttpd spdlog::spdlog
          tomlplusplus::tomlplusplus ${ROCKET_LIBEV})
set_source_files_properties(base/log.cc PROPERTIES
                            COMPILE_DEFINITIONS ROCKET_VERSION="${PROJECT_VERSION}")

if(ROCKET_WITH_RDMA)
  target_link_libraries(rocketnet PRIVATE PkgConfig::rdma)
  set(left_out rdma/absent.cc)
else()
  file(GLOB left_out rdma/*.cc)
  list(FILTER left_out EXCLUDE REGEX absent.cc$)
endif()
set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)

# One translation unit: its headers are parsed once, and a command's path can be inlined.
file(GLOB resp_sources resp/*.cc)
set_source_files_properties(${resp_sources} PROPERTIES UNITY_GROUP resp)
set_target_properties(rocketnet PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

# What the suite's other libraries and commands use beyond the public headers. Each links a copy of
# its own, so these files may hold no state that has to be shared, and define nothing public.
set(private_files base/system base/text core/ip core/admission core/socket_acceptor http/gate
                  http/server http/tls tcp/port tcp/socket tls/context tls/stream unity_resp)
list(JOIN private_files "|" pattern)
add_library(rocketnet_private STATIC "$<FILTER:$<TARGET_OBJECTS:rocketnet>,INCLUDE,/(${pattern})[._]c>")
set_target_properties(rocketnet_private PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(rocketnet_private INTERFACE .)
target_link_libraries(rocketnet_private PUBLIC Rocket::rocketnet
                      PRIVATE fmt::fmt OpenSSL::SSL OpenSSL::Crypto PkgConfig::microhttpd)
