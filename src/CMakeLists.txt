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
  set(left_out transport/rdma/absent.cc)
else()
  file(GLOB left_out transport/rdma/*.cc)
  list(FILTER left_out EXCLUDE REGEX absent.cc$)
endif()
set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)

# Few translation units: the headers are parsed only a few times, and a data path can be inlined.
set_target_properties(rocketnet PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_compile_options(rocketnet PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
function(translation_unit name)
  file(GLOB sources ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
translation_unit(core core/*.cc memory/*.cc wire/*.cc security/secret.cc transport/*.cc)
translation_unit(shm transport/shm/*.cc)
translation_unit(tcp transport/tcp/*.cc)
translation_unit(rdma transport/rdma/*.cc)
translation_unit(services doctor/*.cc metrics/*.cc rpc/*.cc)

# What the suite's other libraries and commands use beyond the public headers. Each links a copy of
# its own, so these files may hold no state that has to be shared, and define nothing public.
translation_unit(private_base base/system.cc base/text.cc base/ip.cc)
translation_unit(private_ports security/admission.cc security/tls_context.cc core/socket_acceptor.cc
                 transport/tcp/port.cc transport/tcp/socket.cc transport/tls/*.cc)
translation_unit(private_async async/*.cc)
translation_unit(private_http http/*.cc)
translation_unit(private_resp resp/*.cc)
add_library(rocketnet_private STATIC "$<FILTER:$<TARGET_OBJECTS:rocketnet>,INCLUDE,/unity_private_>")
set_target_properties(rocketnet_private PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(rocketnet_private INTERFACE .)
target_link_libraries(rocketnet_private PUBLIC Rocket::rocketnet
                      PRIVATE fmt::fmt OpenSSL::SSL OpenSSL::Crypto PkgConfig::microhttpd)
