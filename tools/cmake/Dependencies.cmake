# All from the distribution. `tools/dev build` installs them on Debian and Ubuntu.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(tl-expected REQUIRED)
find_package(tomlplusplus REQUIRED)
find_library(ROCKET_LIBEV ev REQUIRED)
if(ROCKET_WITH_RDMA)
  pkg_check_modules(rdma REQUIRED IMPORTED_TARGET libibverbs librdmacm)
endif()
# libmicrohttpd speaks HTTPS through GnuTLS, to which we hand renewed certificates.
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd gnutls)
